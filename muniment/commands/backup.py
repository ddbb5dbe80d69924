import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from lineage.exceptions import Error
from muniment import standalone
from muniment.commands._base import Subcommand
from muniment.standalone import backups, environment


class Command(Subcommand):
    help = """
        Back up the embedded database, the archive and the secrets to one file.

        It may run while Muniment does. The file holds everything, unencrypted, so keep it as safe.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="a new file, such as monday.tar.gz")

    def handle(self, *, file: Path, **options: Any) -> None:
        if not standalone.is_embedded():
            raise Error("This backs up only the embedded database; use your server's own tools.")
        if file.exists():
            raise Error(f"{file} exists already.")
        with self.create_progress_bar(unit=" files") as bar:
            backups.create_backup(environment.get_home(), file, bar.update)
        self.write_line(f"Backed up to {file}.")
        for name in ("ARCHIVE_URL", "CHECKPOINT_URL", "SECRET_KEY", "SIGNING_KEY_FILE"):
            if os.environ.get(f"MUNIMENT_{name}"):
                self.write_line(f"What MUNIMENT_{name} gives is not in it, so keep that too.")
