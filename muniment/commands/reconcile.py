from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from lineage.exceptions import InvalidRequest
from muniment.commands._base import Subcommand, add_json_argument, add_org_argument
from muniment.reconciliation import (
    DEFAULT_SOURCE,
    ReconciliationResult,
    read_usage_rows,
    reconcile_usage,
)


class Command(Subcommand):
    help = """
        Add the token counts and costs in a usage file to their calls, as amendments.

        The file is CSV or JSON Lines. Each row has a response_id or a call_id, and any of
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens and cost. Running it
        again adds nothing. Rows that match no call or several are listed. Only rows that cannot be
        read make it fail.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="the usage file")
        parser.add_argument(
            "--source",
            default=DEFAULT_SOURCE,
            help='who says so, such as "billing" (default: "%(default)s")',
        )
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, *, file: Path, source: str, org: str | None, **options: Any) -> None:
        with file.open("rb") as stream:
            rows = self.create_progress_bar(read_usage_rows(stream), unit=" rows")
            result = reconcile_usage(rows, org=org, source=source)
        self.write_result(_serialize_result(result), _format_result(result))
        if result.rejected:
            raise InvalidRequest(f"{len(result.rejected):,} of the rows could not be read.")


def _serialize_result(result: ReconciliationResult) -> dict[str, Any]:
    unmatched, ambiguous = (
        [{"line": row.line, "id": row.id, "calls": row.call_ids} for row in rows]
        for rows in (result.unmatched, result.ambiguous)
    )
    return {
        "amended": result.amended_count,
        "unchanged": result.unchanged_count,
        "unmatched": unmatched,
        "ambiguous": ambiguous,
        "rejected": [{"line": row.line, "cause": row.cause} for row in result.rejected],
    }


def _format_result(result: ReconciliationResult) -> str:
    notes = [(row.line, row.cause) for row in result.rejected]
    notes += [(row.line, f"No call matches {row.id}.") for row in result.unmatched]
    notes += [
        (row.line, f"Several calls match {row.id}: {', '.join(map(str, row.call_ids))}.")
        for row in result.ambiguous
    ]
    totals = (
        f"{result.amended_count:,} amended, {result.unchanged_count:,} already known,"
        f" {len(result.unmatched):,} unmatched, {len(result.ambiguous):,} ambiguous,"
        f" {len(result.rejected):,} rejected."
    )
    return "\n".join([*(f"Line {line}: {note}" for line, note in sorted(notes)), totals])
