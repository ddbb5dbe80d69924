from typing import Any

from django.core.management import call_command

from muniment.commands._base import Subcommand


class Command(Subcommand):
    help = """
        Create or update the database's tables.

        The embedded database does this by itself. Any other needs it once, and after each upgrade.
    """

    def handle(self, **options: Any) -> None:
        call_command(
            "migrate",
            interactive=False,
            verbosity=0,
            skip_checks=False,
            stdout=self.stdout,
            stderr=self.stderr,
        )
        self.write_line("The database is up to date.")
