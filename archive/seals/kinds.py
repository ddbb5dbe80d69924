"""Defines the kinds of sealed record, and serializes a record to the bytes that are sealed.

The sealed bytes are one JSON object, with sorted keys, of a fixed list of fields. Never edit such a
list: add a version, so that old seals still verify. When a migration renames a column, keep the
sealed field's name and give it the new lookup.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Exists, F, Func, Lookup, Model, OuterRef, Q, Subquery, UUIDField

from archive.models import Access, ApprovalRule, Hold, Leaf, Receipt, Restriction, Schedule, Stub
from archive.seals.signing import format_timestamp
from lineage.json_templates import fill_template, fill_text_template, join_shape
from lineage.models import Amendment, Attempt, FrameValue, Message, Status

SCAN_WINDOW_SIZE = 20_000

FieldMap = Mapping[str, str | Subquery]
"""Each name in the sealed bytes, and the ORM lookup that reads it."""


class Record(NamedTuple):
    kind: RecordKind
    id: UUID
    organization_id: UUID
    owner: UUID
    salt_owner: tuple[str, UUID] | None
    """The foreign key of `Salt` and its value, or None if the record is never deleted."""
    created_at: datetime | None
    sealed_bytes: bytes


@dataclass(frozen=True, eq=False)
class RecordKind:
    name: str
    """Stored in `Leaf.kind`."""
    label: str
    """The words before a record's id in a finding."""
    model: type[Model]
    versions: Sequence[FieldMap]
    """The sealed fields of each version, starting at version 1."""
    salt_owners: Mapping[str, str] = field(default_factory=dict)
    """Foreign keys of `Salt`, each with the sealed field that gives its value.

    Of those that are not null, the first owns the salt and the last is the leaf's `owner`.
    """
    timestamp_field: str = ""
    """The sealed field that holds the approximate time of the record's commit, if one does."""
    final_condition: Q = field(default_factory=Q)
    """Until a row matches this, its fields may still change, so it is not sealed."""
    add_derived_fields: Callable[[list[dict[str, Any]]], None] | None = None
    """Updates a batch of rows in place with values from other tables."""

    @property
    def version(self) -> int:
        return len(self.versions)

    @property
    def has_integer_key(self) -> bool:
        return not isinstance(self.model._meta.pk, UUIDField)

    def has_version(self, version: int) -> bool:
        return 1 <= version <= self.version

    def to_primary_key(self, record_id: UUID) -> UUID | int:
        return record_id.int if self.has_integer_key else record_id

    def describe_record(self, record_id: UUID) -> str:
        return f"{self.label} {self.to_primary_key(record_id)}"

    def find_unsealed_ids(self, after: UUID | None) -> tuple[list[UUID], UUID | None]:
        """Scan `SCAN_WINDOW_SIZE` rows. Return the ids without a leaf, and the next `after` if any.

        Commits arrive out of order, so only a leaf shows that a row is sealed. An anti-join turns
        quadratic while the planner's statistics lag behind a backlog, and EXCEPT never does.
        """
        id_column = _IntegerAsUuid("pk") if self.has_integer_key else F("pk")
        ids = self.model._base_manager.values_list(id_column, flat=True)
        sealed_ids = Leaf.objects.filter(kind=self.name).values_list("record", flat=True)
        if after is not None:
            ids = ids.filter(pk__gt=self.to_primary_key(after))
            sealed_ids = sealed_ids.filter(record__gt=after)
        if last_id := ids.order_by("pk")[SCAN_WINDOW_SIZE - 1 :].first():
            ids = ids.filter(pk__lte=self.to_primary_key(last_id))
            sealed_ids = sealed_ids.filter(record__lte=last_id)
        return sorted(ids.order_by().difference(sealed_ids).order_by()), last_id

    def load_unsealed_records(self, ids: Sequence[UUID]) -> list[Record]:
        """Return the records among `ids` that exist, are final and have no leaf."""
        leaves = Leaf.objects.filter(EqualsAny(F("record"), ids), kind=self.name)
        return self.load_records(set(ids).difference(leaves.values_list("record", flat=True)))

    def load_records(self, ids: Iterable[UUID], version: int | None = None) -> list[Record]:
        """Return the records among `ids` that exist and are final, in `version` or the latest."""
        fields = self.versions[(version or self.version) - 1]
        queryset = self.model._base_manager.filter(
            EqualsAny(F("pk"), map(self.to_primary_key, ids)), self.final_condition
        )
        tuples = queryset.order_by("pk").values_list(*fields.values())
        rows = [dict(zip(fields, values, strict=True)) for values in tuples]
        if self.add_derived_fields and rows:
            self.add_derived_fields(rows)
        return [self.build_record(row) for row in rows]

    def build_record(self, row: dict[str, Any]) -> Record:
        owners = [(key, row[name]) for key, name in self.salt_owners.items() if row[name]]
        return Record(
            self,
            UUID(int=row["id"]) if isinstance(row["id"], int) else row["id"],
            row["organization_id"],
            owners[-1][1] if owners else row["organization_id"],
            owners[0] if owners else None,
            row.get(self.timestamp_field),
            _ENCODER.encode(row).encode(),
        )


class EqualsAny(Lookup):
    """Like `__in`, with one array parameter: thousands cost more to prepare than to execute."""

    prepare_rhs = False

    def __init__(self, column: F, values: Iterable[UUID | int]) -> None:
        super().__init__(column, list(values))

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} = ANY(%s)", (*parameters, self.rhs)


class _IntegerAsUuid(Func):
    template = "lpad(to_hex(%(expressions)s), 32, '0')::uuid"
    output_field = UUIDField()


def build_field_map(names: str, **lookups: str | Subquery) -> FieldMap:
    """Return a map of the space-separated `names` to themselves, plus `lookups`."""
    return {name: name for name in names.split()} | lookups


def join_replies(serialized_replies: list[str]) -> str:
    """Return the JSON array whose SHA-256 is sealed as `replies_digest`."""
    return f"[{','.join(serialized_replies)}]"


def _add_response_digests(outcomes: list[dict[str, Any]]) -> None:
    """Replace each outcome's envelope with the digests of its response and its replies."""
    replies_by_call = defaultdict(list)
    messages = Message.objects.filter(EqualsAny(F("attempt"), (row["id"] for row in outcomes)))
    for call_id, form, text in messages.order_by("seq").values_list("attempt", "form", "text"):
        replies_by_call[call_id].append(fill_text_template(form, text))
    for outcome in outcomes:
        replies = replies_by_call[outcome["id"]]
        template = join_shape(outcome.pop("envelope_shape") or "", outcome.pop("envelope"))
        response = fill_template(template, "".join(replies))
        outcome["response_digest"] = sha256(response.encode()).hexdigest()
        outcome["replies_digest"] = sha256(join_replies(replies).encode()).hexdigest()


def _to_json_string(value: UUID | date) -> str:
    return format_timestamp(value) if isinstance(value, datetime) else str(value)


_ENCODER = json.JSONEncoder(
    separators=(",", ":"), sort_keys=True, check_circular=False, default=_to_json_string
)

# These are spelled out, not imported: a sealed list must not grow when a model gains a field.
_USAGE_FIELDS = "input_tokens output_tokens cache_read_tokens cache_write_tokens"
_OWNED_BY_THREAD = {"thread": "thread_id"}
_OWNED_BY_THREAD_OR_SUBJECT = {"thread": "thread_id", "subject": "subject_id"}
_REPLIES = Message.objects.filter(attempt=OuterRef("pk"))
_ENVELOPE_SHAPE = FrameValue.objects.filter(
    thread=OuterRef("thread"), digest=OuterRef("envelope_shape")
)

INPUT = RecordKind(
    "input",
    "the input of call",
    Attempt,
    [
        build_field_map(
            "id organization_id thread_id number created_at purpose tier api provider model"
            " snapshot_id source_id last_seq layout fingerprint digest store assembly_revision"
            " assembly_config prompt_version prompt_id summary_id pinned_facts retrieved"
            " context_window estimated_tokens",
            organization="organization__slug",
            thread="thread__key",
            subject="thread__subject__key",
        )
    ],
    _OWNED_BY_THREAD,
    timestamp_field="created_at",
)

OUTCOME = RecordKind(
    "outcome",
    "the outcome of call",
    Attempt,
    [
        build_field_map(
            "id organization_id thread_id status model_reported response_id latency_ms error"
            f" envelope {_USAGE_FIELDS}",
            envelope_shape=Subquery(_ENVELOPE_SHAPE.values("written")),
        )
    ],
    _OWNED_BY_THREAD,
    # If settling failed, the replies were stored and the attempt stays `sent` permanently.
    final_condition=~Q(status=Status.SENT) | Q(Exists(_REPLIES)),
    add_derived_fields=_add_response_digests,
)

AMENDMENT = RecordKind(
    "amendment",
    "amendment",
    Amendment,
    [
        build_field_map(
            f"id thread_id attempt_id source created_at written {_USAGE_FIELDS}",
            organization_id="thread__organization_id",
        )
    ],
    _OWNED_BY_THREAD,
    timestamp_field="created_at",
)

HOLD = RecordKind(
    "hold",
    "hold",
    Hold,
    [build_field_map("id organization_id subject_id thread_id reason owner placed_by placed_at")],
    _OWNED_BY_THREAD_OR_SUBJECT,
    timestamp_field="placed_at",
)

HOLD_RELEASE = RecordKind(
    "hold-release",
    "the release of hold",
    Hold,
    [
        build_field_map(
            "id organization_id subject_id thread_id released_by released_at release_reason"
        )
    ],
    _OWNED_BY_THREAD_OR_SUBJECT,
    timestamp_field="released_at",
    final_condition=Q(released_at__isnull=False),
)

RESTRICTION = replace(HOLD, name="restriction", label="restriction", model=Restriction)

RESTRICTION_RELEASE = replace(
    HOLD_RELEASE, name="restriction-release", label="the release of restriction", model=Restriction
)

SCHEDULE = RecordKind(
    "schedule",
    "retention schedule",
    Schedule,
    [build_field_map("id organization_id payload_days text_days stub_days signed_by signed_at")],
    timestamp_field="signed_at",
)

APPROVAL_RULE = RecordKind(
    "approval-rule",
    "approval rule",
    ApprovalRule,
    [build_field_map("id organization_id second_person set_by set_at")],
    timestamp_field="set_at",
)

RECEIPT = RecordKind(
    "receipt",
    "receipt",
    Receipt,
    [
        build_field_map(
            "id organization_id issued_at scope ground received_on requested_by approved_by counts"
            " providers exports store out_of_reach",
            organization="organization__slug",
            subject_hash="erasure__subject_hash",
            thread_hash="erasure__thread_hash",
        )
    ],
    timestamp_field="issued_at",
)

STUB = RecordKind(
    "stub",
    "the stub of call",
    Stub,
    [
        build_field_map(
            "id organization_id subject_id thread_id thread_key idle_since number created_at"
            " purpose api provider model fingerprint digest assembly_revision prompt_version"
            " context_window estimated_tokens status model_reported response_id latency_ms"
            f" {_USAGE_FIELDS}"
        )
    ],
    {"stub": "id", "subject": "subject_id"},
)

ACCESS = RecordKind(
    "access",
    "access log entry",
    Access,
    [build_field_map("id organization_id at by action purpose subject_id thread_id call_id")],
    timestamp_field="at",
)

KINDS = {
    kind.name: kind
    for kind in (
        *(INPUT, OUTCOME, AMENDMENT, HOLD, HOLD_RELEASE, RESTRICTION, RESTRICTION_RELEASE),
        *(SCHEDULE, APPROVAL_RULE, RECEIPT, STUB, ACCESS),
    )
}
