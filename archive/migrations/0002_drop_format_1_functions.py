from django.db import migrations

FORMAT_1_FUNCTIONS = [
    "archive_doomed_leaves",
    "archive_leave_stubs",
    "archive_log_access",
    "archive_tally",
]


class Migration(migrations.Migration):
    """Drop format 1's SQL functions. Those in sql/ are installed when `migrate` ends.

    CREATE OR REPLACE cannot rename a function or its parameters.
    """

    dependencies = [("archive", "0001_initial")]

    operations = [
        migrations.RunSQL(
            f"DROP FUNCTION IF EXISTS {', '.join(FORMAT_1_FUNCTIONS)}", migrations.RunSQL.noop
        ),
    ]
