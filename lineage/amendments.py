"""Validates and stores facts about a call that are learned after it is settled."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Literal
from uuid import UUID

from lineage.db.connections import independent_transaction
from lineage.exceptions import Erased, InvalidRequest, Unavailable
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE, parse_call_id, validate_key
from lineage.models import Amendment, Thread
from lineage.models.attempts import USAGE_FIELDS
from lineage.models.threads import ThreadQuerySet
from lineage.serialization import compute_short_digest, serialize, serialize_sorted

MAX_FACTS_BYTES = 64_000
MAX_TOKEN_COUNT = 2**53 - 1

AmendmentResult = Literal["added", "known", "no call", "erasing"]


def amend(call_id: UUID | str, /, *, source: str, **facts: Any) -> Amendment:
    """Record facts learned after settling. Repeating the same `source` and `facts` adds nothing.

    `input_tokens`, `output_tokens`, `cache_read_tokens` and `cache_write_tokens` replace the
    call's own counts. Other facts, such as a cost, may be any JSON.
    """
    amendment = build_amendment(parse_call_id(call_id), source, facts)
    with independent_transaction():
        (result,) = store_amendments([amendment])
        if result == "no call":
            raise Unavailable(CALL_NOT_FOUND_MESSAGE)
        if result == "erasing":
            raise Erased("This call is being erased.")
        if result == "known":
            return Amendment.objects.get(attempt=amendment.attempt_id, digest=amendment.digest)
    return amendment


def build_amendment(call_id: UUID, source: str, facts: Mapping[str, Any]) -> Amendment:
    """Validate `source` and `facts`, and return an unsaved row for `store_amendments`."""
    source, serialized = validate_key(source, "source"), _serialize_facts(facts)
    return Amendment(
        attempt_id=call_id,
        source=source,
        written=serialized,
        digest=compute_short_digest(serialize([source, serialized])),
        **{name: facts.get(name) for name in USAGE_FIELDS},
    )


def store_amendments(amendments: Sequence[Amendment]) -> list[AmendmentResult]:
    """Insert the new amendments, in three statements, and return a result for each one given.

    Call it inside `independent_transaction`.
    """
    call_ids = {amendment.attempt_id for amendment in amendments}
    # Locking the threads excludes a deletion, and a concurrent delivery of the same facts.
    threads = Thread.objects.filter(attempts__in=call_ids).order_by("id")
    rows = (
        threads.select_for_update(of=["self"], no_key=True)
        .annotate(is_covered=ThreadQuerySet.build_flag_condition("erasing"))
        .values_list("attempts__id", "id", "is_covered")
    )
    thread_ids = {call_id: None if erasing else thread_id for call_id, thread_id, erasing in rows}
    stored = set(Amendment.objects.filter(attempt__in=call_ids).values_list("attempt", "digest"))

    def classify_amendment(amendment: Amendment) -> AmendmentResult:
        if amendment.attempt_id not in thread_ids:
            return "no call"
        if (thread_id := thread_ids[amendment.attempt_id]) is None:
            return "erasing"
        if (identity := (amendment.attempt_id, amendment.digest)) in stored:
            return "known"
        stored.add(identity)
        amendment.thread_id = thread_id
        return "added"

    results = list(map(classify_amendment, amendments))
    Amendment.objects.bulk_create(compress(amendments, [result == "added" for result in results]))
    return results


def _serialize_facts(facts: Mapping[str, Any]) -> str:
    if not facts:
        raise InvalidRequest("An amendment needs at least one fact.")
    for name in USAGE_FIELDS:
        count = facts.get(name)
        if count is not None and not (type(count) is int and 0 <= count <= MAX_TOKEN_COUNT):
            raise InvalidRequest(f"{name} must be an integer from 0 to {MAX_TOKEN_COUNT}.")
    try:
        serialized = serialize_sorted(facts)
    except TypeError, ValueError, RecursionError:
        raise InvalidRequest("An amendment's facts must be JSON.") from None
    if len(serialized) > MAX_FACTS_BYTES:
        raise InvalidRequest(
            f"An amendment's facts are limited to {MAX_FACTS_BYTES:,} bytes;"
            f" these have {len(serialized):,}."
        )
    return serialized
