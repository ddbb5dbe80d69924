from django.db import migrations

FORMAT_1_FUNCTIONS = [
    "lineage_asked",
    "lineage_begin_write",
    "lineage_call",
    "lineage_chain",
    "lineage_current_summary",
    "lineage_forms",
    "lineage_head",
    "lineage_known",
    "lineage_members",
    "lineage_open_thread",
    "lineage_record",
    "lineage_rows",
    "lineage_settle",
    "lineage_standing",
    "lineage_tip",
]


class Migration(migrations.Migration):
    """Drop format 1's SQL functions. Those in sql/ are installed when `migrate` ends.

    CREATE OR REPLACE cannot rename a function or its parameters.
    """

    dependencies = [("lineage", "0001_initial")]

    operations = [
        migrations.RunSQL(
            f"DROP FUNCTION IF EXISTS {', '.join(FORMAT_1_FUNCTIONS)}", migrations.RunSQL.noop
        ),
    ]
