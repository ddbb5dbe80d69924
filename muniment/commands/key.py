from argparse import ArgumentParser
from typing import Any

from lineage.exceptions import InvalidRequest
from lineage.identifiers import resolve_organization_slug
from muniment import keys
from muniment.commands._base import Subcommand, add_json_argument, add_org_argument, get_actor
from muniment.models.keys import Key, Scope


class Command(Subcommand):
    help = """
        Make a key for the API and the gateway, or list or revoke keys.

        A new key is shown once. Only its hash is kept.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--name", default="", help="the application that will use it")
        action = parser.add_mutually_exclusive_group()
        action.add_argument(
            "--scope",
            nargs="+",
            action="extend",
            choices=Scope.values,
            help="what it may do (default: record)",
        )
        action.add_argument("--list", action="store_true", help="list the keys")
        action.add_argument("--revoke", metavar="KEY", help="revoke a key, by its start as listed")
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, *, org: str | None, revoke: str | None, **options: Any) -> None:
        existing_keys = Key.objects.select_related("organization")
        if org:
            existing_keys = existing_keys.filter(organization__slug=resolve_organization_slug(org))
        if options["list"]:
            self.write_result(
                [_serialize_key(key) for key in existing_keys],
                "\n".join(map(_format_key, existing_keys)) or "There are no keys.",
            )
        elif revoke is not None:
            key = existing_keys.with_prefix(revoke).first()
            if key is None:
                raise InvalidRequest("No key starts like that; `muniment key --list` shows them.")
            keys.revoke_key(key, by=get_actor(options))
            self.write_result(_serialize_key(key), _format_key(key))
        else:
            scopes = options["scope"] or [Scope.RECORD]
            key, secret = keys.create_key(
                by=get_actor(options), org=org, scopes=scopes, name=options["name"]
            )
            self.write_result({"key": secret, **_serialize_key(key)}, secret)


def _serialize_key(key: Key) -> dict[str, Any]:
    return {
        "start": key.start,
        "org": key.organization.slug,
        "name": key.name,
        "scopes": key.scopes,
        "created_at": key.created_at,
        "revoked_at": key.revoked_at,
    }


def _format_key(key: Key) -> str:
    state = f"revoked {key.revoked_at:%F}" if key.revoked_at else f"created {key.created_at:%F}"
    return f"{key.start}  {key.organization}  {','.join(key.scopes)}  {state}  {key.name}".rstrip()
