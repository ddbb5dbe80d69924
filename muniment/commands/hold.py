from argparse import ArgumentParser
from typing import Any

from archive import holds
from archive.exceptions import NothingMatched
from archive.models import Hold, Restriction, RightsRequest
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
        Place, list or release holds on a subject or one thread.

        A hold stops erasure, expiry and deletion. With --restrict, the command deals in
        restrictions instead, which keep the data but bar support staff, replay and new calls
        from it.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("subject", nargs="?", help="the subject's key")
        parser.add_argument("--thread", metavar="KEY", help="only this thread")
        parser.add_argument("--reason", help="why; needed to place one")
        parser.add_argument("--owner", metavar="NAME", help="who answers for it (default: you)")
        parser.add_argument("--restrict", action="store_true", help="a restriction, not a hold")
        action = parser.add_mutually_exclusive_group()
        action.add_argument("--list", action="store_true", help="list those in force")
        action.add_argument(
            "--release",
            nargs="?",
            const="",
            metavar="ID",
            help="release one; name it among several",
        )
        add_by_argument(parser)
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, **options: Any) -> None:
        if options["list"]:
            self._list_protections(options)
        elif options["release"] is not None:
            self._release_protection(options)
        else:
            self._place_protection(options)

    def _list_protections(self, options: Options) -> None:
        protections = _find_active_protections(options)
        self.write_result(
            [_serialize_protection(protection) for protection in protections],
            "\n".join(map(_format_protection, protections)) or "None is in force.",
        )

    def _release_protection(self, options: Options) -> None:
        protection = _select_protection(options)
        resumed = holds.release(protection, by=get_actor(options), reason=options["reason"] or "")
        statuses = {str(erasure.id): erasure.status for erasure in resumed}
        lines = [f"Released. {_format_protection(protection)}", *map(_format_erasure, resumed)]
        self.write_result(
            _serialize_protection(protection) | {"erasures": statuses}, "\n".join(lines)
        )

    def _place_protection(self, options: Options) -> None:
        place_protection = holds.restrict if options["restrict"] else holds.hold
        protection = place_protection(
            options["subject"],
            thread=options["thread"],
            reason=options["reason"],
            by=get_actor(options),
            owner=options["owner"],
            org=options["org"],
        )
        self.write_result(
            _serialize_protection(protection), f"Placed. {_format_protection(protection)}"
        )


def _find_active_protections(options: Options) -> list[Hold | Restriction]:
    model: Any = Restriction if options["restrict"] else Hold
    subject, thread, org = options["subject"], options["thread"], options["org"]
    return list(holds.find_active(model, subject, thread=thread, org=org))


def _select_protection(options: Options) -> Hold | Restriction:
    """Return the active protection that --release names, or the only one if it names none."""
    matches = [
        protection
        for protection in _find_active_protections(options)
        if options["release"] in ("", str(protection.id))
    ]
    if not matches:
        raise NothingMatched("Nothing matched: there is none in force to release.")
    if len(matches) > 1:
        raise InvalidRequest("Several are in force. See --list, and name one with --release ID.")
    return matches[0]


def _serialize_protection(protection: Hold | Restriction) -> dict[str, Any]:
    return {
        "id": protection.id,
        "reason": protection.reason,
        "owner": protection.owner,
        "placed_by": protection.placed_by,
        "placed_at": protection.placed_at,
        "released_by": protection.released_by,
        "released_at": protection.released_at,
        "thread": protection.thread.key if protection.thread else None,
    }


def _format_protection(protection: Hold | Restriction) -> str:
    target = f"thread {protection.thread.key}" if protection.thread else "the whole subject"
    return f"{protection} on {target}, owned by {protection.owner}: {protection.reason}"


def _format_erasure(erasure: RightsRequest) -> str:
    status = erasure.get_status_display().lower()
    return f"Erasure {erasure.id} was waiting for it, and is {status}. {erasure.error}".rstrip()
