"""Creates, checks and revokes API keys. Nothing is cached, so a revocation applies at once."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

import psycopg
from django.utils import timezone

from archive.access_log import Actor, get_actor_name
from lineage.conf import get_setting
from lineage.db.connections import describe_database_error, fetch_rows, independent_connection
from lineage.exceptions import Error, InvalidRequest, NotRecorded
from lineage.identifiers import resolve_organization_slug, validate_key
from lineage.models import Organization
from muniment.models.keys import (
    MAX_NAME_LENGTH,
    START_LENGTH,
    Key,
    Scope,
    generate_secret,
    hash_secret,
)

ACTOR_PREFIX = "key "

# Every call through the gateway waits for this query, so it bypasses the ORM and its connection.
_FIND_KEY_SQL = """
    SELECT key.start, organization.id, organization.slug, key.scopes::text
    FROM muniment_key key JOIN lineage_organization organization
        ON organization.id = key.organization_id
    WHERE key.hash = %s AND key.revoked_at IS NULL
"""


class UnknownKey(Error):
    """The key is missing, unknown or revoked: HTTP 401."""


class OutOfScope(Error):
    """The key is valid, but does not permit the operation: HTTP 403."""


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    """The actor's name in the access log."""
    organization_id: UUID
    org: str
    """The organization's slug."""


def create_key(
    *, by: Actor, org: str | None = None, scopes: Iterable[str] = (Scope.RECORD,), name: str = ""
) -> tuple[Key, str]:
    """Create a key, and return it with its secret, which cannot be retrieved later."""
    requested_scopes = set(scopes)
    if not requested_scopes or not requested_scopes <= set(Scope.values):
        raise InvalidRequest(
            f"`scopes` is {sorted(requested_scopes)}; expected one or more of {Scope.values}."
        )
    if name and len(validate_key(name, "key's name")) > MAX_NAME_LENGTH:
        raise InvalidRequest(
            f"`name` has {len(name)} characters; expected at most {MAX_NAME_LENGTH}."
        )
    secret, created_by = generate_secret(), get_actor_name(by)
    organization, _ = Organization.objects.get_or_create(
        slug=resolve_organization_slug(org), defaults={"tier": get_setting("TIER")}
    )
    key = Key.objects.create(
        organization=organization,
        name=name,
        scopes=[scope for scope in Scope.values if scope in requested_scopes],
        hash=hash_secret(secret),
        start=secret[:START_LENGTH],
        created_by=created_by,
    )
    return key, secret


def revoke_key(key: Key, *, by: Actor) -> None:
    """Revoke `key` unless it is revoked already, and reload it."""
    active_key = Key.objects.active().filter(id=key.id)
    active_key.update(revoked_at=timezone.now(), revoked_by=get_actor_name(by))
    key.refresh_from_db()


def authenticate(secret: str | None, *required_scopes: str) -> Caller:
    """Return the holder of `secret`.

    Raises `UnknownKey`, `OutOfScope`, or `NotRecorded` if the database is unavailable.
    """
    if not secret:
        raise UnknownKey("Send a key in the Muniment-Key header; `muniment key` creates one.")
    try:
        with independent_connection() as connection:
            rows = fetch_rows(connection, _FIND_KEY_SQL, hash_secret(secret.strip()))
    except psycopg.Error as error:
        raise NotRecorded(f"The key cannot be checked: {describe_database_error(error)}.") from None
    if not rows:
        raise UnknownKey("This Muniment key is unknown, or has been revoked.")
    start, organization_id, slug, serialized_scopes = rows[0]
    for scope in required_scopes:
        if scope not in json.loads(serialized_scopes):
            raise OutOfScope(f"This Muniment key does not have the {scope} scope.")
    return Caller(ACTOR_PREFIX + start, organization_id, slug)


async def aauthenticate(secret: str | None, scope: str) -> Caller:
    return await asyncio.to_thread(authenticate, secret, scope)
