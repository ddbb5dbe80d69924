from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from archive.export import export
from archive.models import Access
from muniment.commands._base import (
    Subcommand,
    add_by_argument,
    add_json_argument,
    add_org_argument,
    add_purpose_argument,
    create_private_file,
    get_actor,
)


class Command(Subcommand):
    help = """
        Answer a request for access: write a subject's data to a zip file, as JSON and as a page.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("subject", help="the subject's key")
        parser.add_argument(
            "--out", type=Path, required=True, metavar="FILE.zip", help="a new file"
        )
        add_purpose_argument(parser, Access.Purpose.RIGHTS)
        add_by_argument(parser)
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(
        self, *, subject: str, out: Path, purpose: str, org: str | None, **options: Any
    ) -> None:
        with (
            create_private_file(out) as file,
            self.create_progress_bar(unit="B", unit_scale=True) as bar,
        ):
            for chunk in export(subject, by=get_actor(options), purpose=purpose, org=org):
                bar.update(file.write(chunk))
        size = out.stat().st_size
        self.write_result({"file": str(out), "bytes": size}, f"Wrote {out} ({size:,} bytes).")
