from argparse import ArgumentParser
from typing import Any

from archive.seals.privileges import grant_row_privileges
from muniment.commands._base import Subcommand


class Command(Subcommand):
    help = """
        Let a database role run Muniment without owning anything, so it cannot disable a trigger.

        Run it once, after `migrate` and as the same database role. It covers every table in the
        schema.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("role", help="the PostgreSQL role that the application connects as")

    def handle(self, *, role: str, **options: Any) -> None:
        grant_row_privileges(role)
        self.write_line(f"{role} may now read and write rows, and nothing more.")
