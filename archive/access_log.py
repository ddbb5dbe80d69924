"""Writes the access log. Log first: if the write fails, the caller must not return any content."""

import json
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Union
from uuid import UUID

import psycopg
from django.db import connection as orm_connection

from archive.models import Access
from lineage.db.connections import describe_database_error, fetch_value, independent_connection
from lineage.db.pool import Connection
from lineage.exceptions import InvalidRequest, Unavailable
from lineage.identifiers import validate_key
from lineage.models import Thread

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser
    from django.contrib.auth.models import AnonymousUser

Actor = Union[str, "AbstractBaseUser", "AnonymousUser"]
Id = UUID | str

APPLICATION_ACTOR = "application"
_PURPOSES = tuple(Access.Purpose.values)
_CASED_CODE_POINT_LIMIT = 0x20000  # Only Unicode's first two planes have letters with case.


class AccessTarget(NamedTuple):
    """The ids that one entry records. Without a subject or thread it is organization-wide."""

    organization_id: Id
    subject_id: Id | None = None
    thread_id: Id | None = None
    call_id: Id | None = None

    @classmethod
    def from_thread(cls, thread: Thread) -> Self:
        return cls(thread.organization_id, thread.subject_id, thread.id)


def get_actor_name(by: Actor) -> str:
    """Return the name of `by`. Records store it as text, so that they outlive the account."""
    return validate_key(by.get_username() if hasattr(by, "get_username") else by, "name in by=")


def get_audit_actor_name(by: Actor, subject_id: UUID | None) -> str:
    """Return the name of `by` for a record that outlives the subject. Call it in a transaction.

    That is "the subject" if the actor is the subject, so that erasure leaves no copy of the key.
    """
    statement = "SELECT archive_get_actor_name(%s, %s)"
    return str(fetch_value(orm_connection.connection, statement, _serialize_actor(by), subject_id))


def log_access(
    action: str,
    *,
    by: Actor,
    purpose: str,
    organization_id: Id,
    subject_id: Id | None = None,
    thread_id: Id | None = None,
    call_id: Id | None = None,
) -> None:
    """Commit one entry. See `log_bulk_access`."""
    target = AccessTarget(organization_id, subject_id, thread_id, call_id)
    log_bulk_access(action, [target], by=by, purpose=purpose)


def log_bulk_access(
    action: str, targets: Iterable[tuple[Any, ...]], *, by: Actor, purpose: str
) -> None:
    """Commit an entry for each `AccessTarget`, independently of the caller's transaction.

    Pass all the targets of one operation in one call: an organization-wide entry does not name an
    actor who is the subject of all of that organization's other targets.
    """
    try:
        with independent_connection() as connection:
            insert_entries(connection, action, targets, by=by, purpose=purpose)
    except psycopg.Error as error:
        raise _build_write_error(error) from None


def insert_entries(
    connection: Connection,
    action: str,
    targets: Iterable[tuple[Any, ...]],
    *,
    by: Actor,
    purpose: str,
) -> None:
    """Insert the entries in one statement, as part of any transaction on `connection`."""
    actor = _serialize_actor(by)
    if purpose not in _PURPOSES:
        raise InvalidRequest(f"The purpose must be one of {', '.join(_PURPOSES)}.")
    # An array literal, because psycopg's adapter for nested lists would slow every read.
    rows = [",".join([str(id or "NULL") for id in AccessTarget(*target)]) for target in targets]
    if not rows:
        return
    arguments = (actor, str(action), str(purpose), "{{" + "},{".join(rows) + "}}")
    try:
        fetch_value(connection, "SELECT archive_log_access(%s, %s, %s, %s)", *arguments)
    except psycopg.Error as error:
        raise _build_write_error(error) from None


def _build_write_error(error: psycopg.Error) -> Unavailable:
    return Unavailable(f"The access log cannot be written: {describe_database_error(error)}.")


def _serialize_actor(by: Actor) -> str:
    """Return the `actor` argument of `archive_get_actor_name`."""
    name = get_actor_name(by)
    if name == APPLICATION_ACTOR:
        return json.dumps({"name": name})
    identifiers = [name]
    # A customer's id or email address may be their subject key. A staff id could match by chance.
    if not getattr(by, "is_staff", False):
        identifiers += [
            str(value) for field in ("pk", "email") if (value := getattr(by, field, ""))
        ]
    identifiers = [identifier.casefold() for identifier in identifiers]
    # PostgreSQL's lower() ignores non-ASCII letters in the C locale, so send each case folding
    # that can produce part of an identifier.
    text, all_folds = " ".join(identifiers), _get_case_folds()
    folds = {
        letter: folded
        for initial in set(text)
        for letter, folded in all_folds.get(initial, ())
        if folded in text
    }
    return json.dumps(
        {
            "name": name,
            "identifiers": identifiers,
            "folds": folds,
            "max_length": max(map(len, identifiers)),
        }
    )


@cache
def _get_case_folds() -> dict[str, list[tuple[str, str]]]:
    """Return each (letter, folded text) pair that differs, by the text's first character."""
    folds: dict[str, list[tuple[str, str]]] = {}
    for letter in map(chr, range(_CASED_CODE_POINT_LIMIT)):
        if (folded := letter.casefold()) != letter:
            folds.setdefault(folded[0], []).append((letter, folded))
    return folds
