import signal
import threading
from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from archive import maintenance, stores
from archive.batching import BatchError
from muniment.commands._base import Subcommand, add_json_argument


class Command(Subcommand):
    help = """
        Seal new records, finish erasures and apply retention, until stopped.

        `muniment serve` does this too. Any number may run at once.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--once", action="store_true", help="do every chore once, and report")
        parser.add_argument(
            "--archive-destroyed",
            type=UUID,
            metavar="ID",
            help="vouch that this earlier archive no longer exists, so that nothing waits for it",
        )
        add_json_argument(parser)

    def handle(self, *, once: bool, archive_destroyed: UUID | None, **options: Any) -> None:
        if archive_destroyed:
            stores.get_store().add_identity(archive_destroyed)
        if once:
            self._run_once()
        else:
            stop_event = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
            maintenance.run_forever(stop_event)

    def _run_once(self) -> None:
        with self.create_progress_bar(desc="Upkeep") as bar:
            runs = maintenance.run_once(bar.update)
        self.write_result(
            [{"chore": run.name, "done": run.done, "error": run.error} for run in runs],
            "\n".join(f"{run.name:<20}{run.done:>9,}  {run.error}".rstrip() for run in runs),
        )
        if failed_names := [run.name for run in runs if run.error]:
            raise BatchError(f"Upkeep could not {' or '.join(failed_names)}.")
