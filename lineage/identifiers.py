"""Validates an application's keys and call ids, and resolves keys to a locked thread row."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self
from uuid import UUID, uuid7

from django.conf import settings
from django.utils.crypto import salted_hmac

from lineage.conf import get_setting
from lineage.db.connections import fetch_value, get_lock_timeout
from lineage.db.pool import Connection
from lineage.exceptions import Erased, InvalidRequest, Restricted, Unavailable
from lineage.models import Organization
from lineage.models.threads import MAX_KEY_LENGTH

Key = str | int | UUID
Labels = Mapping[str, Key]

MAX_LABELS = 64
ORG_REQUIRED_MESSAGE = "Name the organization with `org`: there is one besides the default."
CALL_NOT_FOUND_MESSAGE = "No call has this id. It may have been erased, or have expired."

_UNSTORABLE_PATTERN = re.compile("[\0\ud800-\udfff]")
_SLUG_PATTERN = re.compile(r"[-\w]+", re.ASCII)


def validate_key(value: object, name: str) -> str:
    """Return `value` as a string that can be stored and searched without escaping.

    Errors call it `name`. They never quote it, because a key may identify a person.
    """
    if isinstance(value, bool) or not isinstance(value, Key):
        raise InvalidRequest(f"The {name} must be a string, not {type(value).__name__}.")
    key = str(value)
    if not key.strip():
        raise InvalidRequest(f"The {name} is empty.")
    if len(key) > MAX_KEY_LENGTH:
        raise InvalidRequest(f"The {name} is longer than {MAX_KEY_LENGTH} characters.")
    if _UNSTORABLE_PATTERN.search(key):
        raise InvalidRequest(f"The {name} contains a NUL character or a lone surrogate.")
    return key


def validate_slug(org: object) -> str:
    """Return `org` as a valid organization slug."""
    slug = validate_key(org, "organization")
    if not _SLUG_PATTERN.fullmatch(slug):
        raise InvalidRequest("An organization's slug may contain only letters, digits, - and _.")
    return slug


def resolve_organization_slug(org: str | None) -> str:
    """Return the slug for an `org=` argument. None is valid while only the default one exists."""
    if org is not None:
        return validate_slug(org)
    if Organization.objects.exclude(slug=Organization.DEFAULT).exists():
        raise InvalidRequest(ORG_REQUIRED_MESSAGE)
    return Organization.DEFAULT


def parse_call_id(call_id: UUID | str) -> UUID:
    """Return `call_id` as a UUID, or raise `Unavailable`, as for any other unknown id."""
    try:
        return call_id if isinstance(call_id, UUID) else UUID(str(call_id).strip())
    except ValueError:
        raise Unavailable("No call has this id: it is not a UUID.") from None


def compute_keyed_hashes(kind: str, org: str, key: str) -> list[str]:
    """Return the HMAC of `key` under each secret. Store the first one, and look up all of them."""
    secrets = get_setting("HASH_KEYS") or [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    return [
        salted_hmac(f"muniment.{kind}", f"{org}\0{key}", secret, algorithm="sha256").hexdigest()
        for secret in secrets
    ]


@dataclass(frozen=True, slots=True)
class ThreadIdentifier:
    """The keys of a thread, its subject and its organization, with the labels to add to them."""

    thread: str
    subject: str | None
    org: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    subject_labels: tuple[tuple[str, str], ...] = ()
    parent_id: UUID | None = None

    @classmethod
    def from_keys(
        cls,
        thread: Key,
        subject: Key,
        org: str | None = None,
        labels: Labels | None = None,
        subject_labels: Labels | None = None,
    ) -> Self:
        """Validate an application's arguments."""
        return cls(
            validate_key(thread, "thread key"),
            validate_key(subject, "subject key"),
            None if org is None else validate_slug(org),
            _validate_labels(labels, "labels"),
            _validate_labels(subject_labels, "subject_labels"),
        )

    @property
    def slug(self) -> str:
        return self.org or Organization.DEFAULT

    def to_sql_argument(self, created_at: datetime | None = None) -> str:
        """Return the JSON argument of `lineage_open_thread`."""
        return json.dumps(
            {
                "org": self.slug,
                "thread": self.thread,
                "subject": self.subject,
                "labels": dict(self.labels),
                "subject_labels": dict(self.subject_labels),
                "parent_id": self.parent_id and str(self.parent_id),
                "hashes": compute_keyed_hashes("thread", self.slug, self.thread),
                "tier": get_setting("TIER"),
                "new_thread_id": str(uuid7()),
                "new_subject_id": str(uuid7()),
                "created_at": (created_at or datetime.now(UTC)).isoformat(),
                "lock_timeout": get_lock_timeout(),
            }
        )


@dataclass(frozen=True, slots=True)
class WritableThread:
    """A thread that accepts writes. Its ids are strings, since the hot statements take JSON."""

    id: str
    organization_id: str
    subject_id: str | None
    tier: str
    version: str

    @classmethod
    def from_row(cls, identifier: ThreadIdentifier, row: dict[str, Any]) -> Self:
        """Validate a result of `lineage_open_thread`, raising if the thread refuses writes."""
        if identifier.org is None and row["other_organizations"]:
            raise InvalidRequest(ORG_REQUIRED_MESSAGE)
        if row["erased"]:
            raise Erased("This thread or its subject has been erased, or is being erased.")
        if row["subject"] != identifier.subject:
            raise InvalidRequest("This thread belongs to another subject.")
        if row["restricted"]:
            raise Restricted("This thread or its subject is restricted, so it cannot be used.")
        return cls(**{name: row[name] for name in cls.__dataclass_fields__})


def open_thread(
    connection: Connection, identifier: ThreadIdentifier, created_at: datetime | None = None
) -> WritableThread:
    """Get or create the thread, and lock it. Call it in a transaction: an error must roll back."""
    argument = identifier.to_sql_argument(created_at)
    row = fetch_value(connection, "SELECT lineage_open_thread(%s)", argument)
    return WritableThread.from_row(identifier, row)


def _validate_labels(labels: Labels | None, parameter: str) -> tuple[tuple[str, str], ...]:
    if labels is None:
        return ()
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidRequest(
            f"`{parameter}` must be a mapping of at most {MAX_LABELS} names to values."
        )
    return tuple(
        (validate_key(name, "name of a label"), validate_key(value, "value of a label"))
        for name, value in labels.items()
        if value not in (None, "")
    )
