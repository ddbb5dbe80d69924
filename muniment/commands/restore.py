from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from archive.erasure import job, journal
from archive.seals import recovery
from lineage.exceptions import Error
from muniment import standalone
from muniment.commands._base import Options, Subcommand
from muniment.standalone import environment, restore
from muniment.standalone.embedded.cluster import Cluster


class Command(Subcommand):
    help = """
        Restore a backup into MUNIMENT_HOME, and erase again whoever has been erased since.

        Later erasures are known from the archive that is already there, so restore over the old
        home if you still have it.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="a file made by `muniment backup`")
        parser.add_argument(
            "--replace", action="store_true", help="move an existing database aside"
        )

    def requires_database(self, options: Options) -> bool:
        return False

    def handle(self, *, file: Path, replace: bool, **options: Any) -> None:
        home = environment.get_home()
        if not standalone.is_embedded():
            raise Error("This restores only the embedded database; use your server's own tools.")
        if Cluster(home).data.exists() and not replace:
            raise Error(f"{home} has a database already; --replace moves it aside.")
        with self.create_progress_bar(unit=" files") as bar:
            replaced_path = restore.restore_backup(home, file, bar.update)
        self.write_line(f"Restored into {home}.")
        if replaced_path:
            self.write_line(
                f"Erasure cannot reach what was there before, so delete it soon: {replaced_path}"
            )

        standalone.setup()
        try:
            if recovery.recover_log():
                self.write_line(
                    "Records were sealed after the backup; `muniment verify` names the lost ones."
                )
        finally:
            reapplied_count = sum(journal.reapply_erasures())
            sum(job.resume_open_erasures())
            self.write_line(f"Erasures applied again: {reapplied_count}.")
