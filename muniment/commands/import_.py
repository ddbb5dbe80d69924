import io
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lineage.exceptions import InvalidRequest
from lineage.identifiers import resolve_organization_slug, validate_key
from muniment.commands._base import Options, Subcommand, add_json_argument, add_org_argument
from muniment.importing import files
from muniment.importing.conversations import ParseOptions, Rejection
from muniment.importing.drafts import NO_SUBJECT_MESSAGE, ImportTarget
from muniment.importing.pipeline import ImportCounts, configure_interpreter, import_conversations
from muniment.importing.tables import COLUMN_ALIASES

MAX_JSON_REJECTIONS = 1000
READ_BUFFER_BYTES = 2**16


class Command(Subcommand):
    help = """
        Bring old conversations in from a file.

        It reads a CSV dump of a messages table, OpenAI chat JSON Lines, ShareGPT, and ChatGPT and
        Claude exports, zipped or not. Importing a file again adds only what is new.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("file", type=Path, metavar="FILE", help="its kind is recognised from its content")
        add("--subject", help="whose conversations they are, where the file does not say")
        add("--anonymous", action="store_true", help="accept conversations that name no person")
        add("--prefix", default="", help="put this before each thread's key")
        add("--dry-run", action="store_true", help="report what would be added, and add nothing")
        add_org_argument(parser)
        add_json_argument(parser)

        add = parser.add_argument_group("if the file needs explaining").add_argument
        pairs: dict[str, Any] = {"type": _parse_pair, "action": "append", "default": []}
        fields = ", ".join(COLUMN_ALIASES)
        add("--column", **pairs, metavar="FIELD=COLUMN", help=f"FIELD is one of {fields}")
        add("--role", **pairs, metavar="THEIRS=OURS", help="for example 1=user")
        add("--encoding", help="if it is not Unicode, for example cp1252")
        add("--timezone", help="for times that name none, for example Europe/Paris")
        add("--day-first", action="store_const", const=True, help="01/02/2025 is 1 February")
        add(
            "--month-first",
            action="store_const",
            const=False,
            dest="day_first",
            help="or 2 January",
        )

    def handle(self, *, file: Path, dry_run: bool, **options: Any) -> None:
        target, parse_options = _build_target(options), _build_parse_options(options)
        counts, size = ImportCounts(), file.stat().st_size
        with (
            self.create_progress_bar(total=size, unit="B", unit_scale=True, miniters=0) as bar,
            configure_interpreter(),
            io.BufferedReader(_ProgressFile(file, bar), READ_BUFFER_BYTES) as stream,
        ):
            if not stream.seekable():
                raise InvalidRequest("A pipe cannot be imported. Save it to a file first.")
            parsed = _count_conversations(files.read_conversations(stream, parse_options), bar)
            rejections = self._report_rejections(
                import_conversations(parsed, target, counts, dry_run=dry_run)
            )
        self.write_result(
            _serialize_result(counts, rejections, dry_run), _format_counts(counts, dry_run)
        )
        if counts.rejections:
            phrase = "conversation was" if counts.rejections == 1 else "conversations were"
            raise InvalidRequest(f"{counts.rejections:,} {phrase} rejected.")

    def _report_rejections(self, rejections: Iterable[Rejection]) -> list[Rejection]:
        """Write each rejection to stderr, and return the first `MAX_JSON_REJECTIONS`.

        Only the first rejection for a missing subject is written.
        """
        retained: list[Rejection] = []
        has_reported_no_subject = False
        for rejection in rejections:
            lacks_subject = rejection.cause == NO_SUBJECT_MESSAGE
            if not (lacks_subject and has_reported_no_subject):
                with tqdm.external_write_mode():
                    self.write_notice(f"{rejection.location}: {rejection.cause}")
            has_reported_no_subject |= lacks_subject
            if len(retained) < MAX_JSON_REJECTIONS:
                retained.append(rejection)
        return retained


class _ProgressFile(io.FileIO):
    """Advances `bar` as it is read: a CSV file is read to its end before it yields anything."""

    def __init__(self, path: Path, bar: tqdm[Any]) -> None:
        super().__init__(str(path))
        self.bar = bar

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer)
        self.bar.update(self.tell() - self.bar.n)
        return size or 0


def _parse_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise ArgumentTypeError("write it as NAME=VALUE")
    return name.strip(), value.strip()


def _build_target(options: Options) -> ImportTarget:
    subject = options["subject"]
    if subject is not None:
        subject = validate_key(subject, "subject key")
    slug = resolve_organization_slug(options["org"])
    return ImportTarget(slug, subject, options["anonymous"], options["prefix"])


def _build_parse_options(options: Options) -> ParseOptions:
    return ParseOptions.from_arguments(
        encoding=options["encoding"],
        columns=dict(options["column"]),
        roles=dict(options["role"]),
        day_first=options["day_first"],
        timezone=options["timezone"],
    )


def _count_conversations[T](parsed: Iterable[T], bar: tqdm[Any]) -> Iterator[T]:
    """Yield from `parsed`, showing the running count beside `bar`."""
    for count, conversation in enumerate(parsed, 1):
        bar.set_postfix_str(f"{count:,} conversations", refresh=False)
        bar.update(0)
        yield conversation


def _serialize_result(
    counts: ImportCounts, rejections: list[Rejection], dry_run: bool
) -> dict[str, Any]:
    return {
        "threads": counts.new_threads,
        "extended": counts.extended_threads,
        "unchanged": counts.unchanged_threads,
        "messages": counts.added_messages,
        "empty": counts.empty_nodes,
        "rejected": counts.rejections,
        "dry_run": dry_run,
        "problems": [
            {"place": rejection.location, "cause": rejection.cause} for rejection in rejections
        ],
    }


def _format_counts(counts: ImportCounts, dry_run: bool) -> str:
    rows = {
        "Messages to add" if dry_run else "Messages added": counts.added_messages,
        "New threads": counts.new_threads,
    }
    optional_rows = {
        "Threads extended": counts.extended_threads,
        "Already here": counts.unchanged_threads,
        "Empty nodes left out": counts.empty_nodes,
        "Rejected": counts.rejections,
    }
    rows |= {label: count for label, count in optional_rows.items() if count}
    lines = [f"{label:<21}{count:>11,}" for label, count in rows.items()]
    if dry_run:
        lines.append("This was a dry run: nothing was written.")
    return "\n".join(lines)
