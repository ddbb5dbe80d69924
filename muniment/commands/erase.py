import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

from archive import requests, signals
from archive.erasure import Preview, carry_out, preview
from archive.exceptions import NothingMatched
from archive.models import Ground, Receipt, RightsRequest
from lineage.exceptions import InvalidRequest
from muniment.commands._base import (
    Options,
    Subcommand,
    add_by_argument,
    add_json_argument,
    add_org_argument,
    get_actor,
)


class Command(Subcommand):
    help = """
        Erase a subject, or one thread, everywhere, and print the receipt.

        It shows what would go, and asks before it starts. If it cannot finish, the request stays
        open and upkeep takes it up. Running it again resumes it, or prints the same receipt.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("subject", nargs="?", help="the subject's key")
        parser.add_argument("--thread", metavar="KEY", help="erase only this thread")
        action = parser.add_mutually_exclusive_group(required=True)
        action.add_argument("--reason", help="why, in your own words; it is erased with the data")
        action.add_argument("--approve", action="store_true", help="approve a waiting request")
        action.add_argument("--receipt", action="store_true", help="only print an earlier receipt")
        parser.add_argument(
            "--ground",
            choices=Ground.values,
            default=Ground.REQUEST.value,
            help="the ground that the receipt gives (default: %(default)s)",
        )
        parser.add_argument(
            "--received",
            type=date.fromisoformat,
            metavar="YYYY-MM-DD",
            help="the day on which the request arrived (default: today)",
        )
        add_by_argument(parser)
        parser.add_argument("--yes", action="store_true", help="do not ask")
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, **options: Any) -> None:
        if options["receipt"]:
            receipt = _find_erasure(options, RightsRequest.Status.COMPLETED).receipt
        else:
            if not options["yes"]:
                self._confirm_erasure(options)
            with self._track_erased_threads():
                receipt = _run_erasure(options)
        self.write_result(receipt.as_json(), _format_receipt(receipt))

    def _confirm_erasure(self, options: Options) -> None:
        """Show the preview, and raise `InvalidRequest` unless the user types yes."""
        try:
            scope = preview(options["subject"], thread=options["thread"], org=options["org"])
        except NothingMatched:
            return  # Only an earlier erasure can be left to finish, and that was confirmed.
        text = _format_preview(scope)
        if not sys.stdin.isatty():
            self.write_result(_serialize_preview(scope), text)
            raise InvalidRequest("Nothing was erased. Add --yes to go ahead.")
        if self.read_answer(f"{text}\n\nThis cannot be undone. Type yes to go ahead: ") != "yes":
            raise InvalidRequest("Nothing was erased.")

    @contextmanager
    def _track_erased_threads(self) -> Iterator[None]:
        def advance_bar(**signal_kwargs: Any) -> None:
            bar.update()

        with self.create_progress_bar(desc="Erasing", unit=" threads") as bar:
            signals.thread_erased.connect(advance_bar)
            try:
                yield
            finally:
                signals.thread_erased.disconnect(advance_bar)


def _run_erasure(options: Options) -> Receipt:
    if options["approve"]:
        erasure = _find_erasure(options, RightsRequest.Status.WAITING)
        requests.approve(erasure, by=get_actor(options))
        return carry_out(erasure)
    return requests.erase(
        options["subject"],
        thread=options["thread"],
        reason=options["reason"],
        by=get_actor(options),
        ground=options["ground"],
        received_on=options["received"],
        org=options["org"],
    )


def _find_erasure(options: Options, status: RightsRequest.Status) -> RightsRequest:
    subject, thread, org = options["subject"], options["thread"], options["org"]
    erasures = requests.find_erasures(subject, thread=thread, org=org)
    if erasure := erasures.filter(status=status).first():
        return erasure
    raise NothingMatched(f"Nothing matched: no erasure of this key is {status.label.lower()}.")


def _serialize_preview(scope: Preview) -> dict[str, Any]:
    return {
        "counts": scope.counts,
        "holds": [
            {"id": hold.id, "thread": hold.thread and hold.thread.key} for hold in scope.holds
        ],
        "host_rows": [
            {"model": rows.model, "field": rows.field, "count": rows.count, "fate": rows.fate}
            for rows in scope.host_rows
        ],
        "providers": scope.providers,
        "exports": scope.exports,
        "needs_second_person": scope.needs_second_person,
        "out_of_reach": scope.out_of_reach,
    }


def _format_preview(scope: Preview) -> str:
    return _format_table(
        {
            "Would erase": [_format_counts(scope.counts) or "nothing yet"],
            "On hold": [
                f"{f'thread {hold.thread.key}' if hold.thread else 'everything'} ({hold.owner})"
                for hold in scope.holds
            ],
            "Your rows": [
                f"{rows.model}.{rows.field}: {rows.count:,} {rows.fate}" for rows in scope.host_rows
            ],
            **_describe_copies(scope),
            "Approval": ["a second person must approve"] if scope.needs_second_person else [],
        }
    )


def _format_receipt(receipt: Receipt) -> str:
    return _format_table(
        {
            "Receipt": [str(receipt.id)],
            "Issued": [f"{receipt.issued_at:%Y-%m-%d %H:%M:%S %Z}"],
            "Ground": [receipt.get_ground_display()],
            "Received": [str(receipt.received_on)],
            "Requested by": [receipt.requested_by],
            "Approved by": [receipt.approved_by],
            "Erased": [_format_counts(receipt.counts) or "nothing was left"],
            "Checked": [f"the database, and {receipt.store}"],
            **_describe_copies(receipt),
            "Out of reach": receipt.out_of_reach,
        }
    )


def _describe_copies(summary: Preview | Receipt) -> dict[str, list[str]]:
    return {
        "Calls sent to": [_format_counts(summary.providers)] if summary.providers else [],
        "Exported by": [f"{export['by']} on {export['at'][:10]}" for export in summary.exports],
    }


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{kind}: {count:,}" for kind, count in sorted(counts.items()) if count)


def _format_table(sections: Mapping[str, list[str]]) -> str:
    """Return two columns: each heading, beside the first of its lines."""
    return "\n".join(
        f"{'' if index else heading:<14} {line}"
        for heading, lines in sections.items()
        for index, line in enumerate(lines)
    )
