"""Checks that each call's rows and its archived payload still match its sealed digest."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from hashlib import sha256
from itertools import chain
from typing import Any
from uuid import UUID

from django.db.models import Exists, Min, OuterRef
from django.utils import timezone

from archive import payloads, stores
from archive.models import Finding, Schedule
from archive.seals.verification.findings import (
    FindingCollector,
    Problem,
    ProgressCallback,
    repeatable_read_transaction,
)
from lineage.db.pagination import iter_rows
from lineage.exceptions import Error
from lineage.formats import get_format
from lineage.json_templates import PARAGRAPH_SEPARATOR
from lineage.models import Amendment, Attempt, FrameValue, Message, Snapshot, Status, Thread, Tier
from lineage.reconstruction import CORRUPT_ROW_ERRORS, ThreadReconstructor
from lineage.recording.request import TEXT_PART_KINDS

ROWS_ALTERED = Problem(Finding.Kind.ALTERED, "its rows no longer rebuild to its digest")
PROVENANCE_ALTERED = Problem(
    Finding.Kind.ALTERED, "its assembly configuration or pinned facts have changed"
)
TEXT_ALTERED = Problem(Finding.Kind.ALTERED, "its role or text is not that of its JSON")
PAYLOAD_ALTERED = Problem(Finding.Kind.ALTERED, "its archived object does not match its digest")
PAYLOAD_MISSING = Problem(Finding.Kind.MISSING, "its archived object is gone before its time")

MESSAGES_PER_PAGE = 2000
THREAD_OVERHEAD_MESSAGES = 5
"""What a thread adds to a page besides its messages, so that a page of empty threads is bounded."""
READER_COUNT = 8

CallRow = Any
"""A named tuple of an attempt's `_CALL_COLUMNS`."""

_CALL_COLUMNS = (
    *("id", "organization_id", "thread_id", "number", "tier", "store", "snapshot_id"),
    *("forms", "layout", "frame", "digest", "assembly_config", "pinned_facts"),
)


def check_calls(findings: FindingCollector, on_progress: ProgressCallback) -> tuple[int, int]:
    """Return the number of calls checked and the number of payloads read."""
    call_count = payload_count = 0
    with ThreadPoolExecutor(READER_COUNT) as executor:
        for subject_ids_by_thread in _iter_thread_pages():
            with repeatable_read_transaction():
                attempts = Attempt.objects.filter(thread__in=list(subject_ids_by_thread))
                calls: list[CallRow] = list(
                    attempts.order_by("number").values_list(*_CALL_COLUMNS, named=True)
                )
                threads = _load_threads({call.thread_id for call in calls})
            # The payloads are read in the background while this thread checks the rows.
            archived_calls = [call for call in calls if call.store]
            futures = [
                executor.submit(
                    _compare_payloads, archived_calls[start::READER_COUNT], subject_ids_by_thread
                )
                for start in range(READER_COUNT)
            ]
            for call in calls:
                threads[call.thread_id].check_call(call, findings)
            problems = list(chain.from_iterable(future.result() for future in futures))
            missing_calls = [call for call, problem in problems if problem is PAYLOAD_MISSING]
            required_ids = _find_calls_requiring_payloads(missing_calls)
            for call, problem in sorted(problems, key=lambda pair: pair[0].number):
                if problem is PAYLOAD_ALTERED or call.id in required_ids:
                    findings.add(problem, f"call {call.id}", call.organization_id, call.thread_id)
            call_count += len(calls)
            payload_count += len(archived_calls) - len(missing_calls)
            on_progress(len(calls))
    return call_count, payload_count


class _ThreadChecker:
    """Checks one thread's calls against its rows. Pass the calls in order of `number`."""

    def __init__(self) -> None:
        self.reconstructor = ThreadReconstructor()
        self._inconsistent_seqs: list[int] = []

    def add_message(self, seq: int, api: str, role: str, text: str, form: str) -> None:
        """Add a message, and check the role and text that the console shows against its JSON."""
        serialized = self.reconstructor.add_message(seq, form, text)
        if form and _extract_role_and_text(serialized, api) != (role, text):
            self._inconsistent_seqs.append(seq)

    def check_call(self, call: CallRow, findings: FindingCollector) -> None:
        owner_ids = call.organization_id, call.thread_id
        while self._inconsistent_seqs:
            findings.add(TEXT_ALTERED, f"message {self._inconsistent_seqs.pop()}", *owner_ids)
        if call.tier != Tier.FINGERPRINT and self.reconstructor.rebuild_call(call) is None:
            findings.add(ROWS_ALTERED, f"call {call.id}", *owner_ids)
        digests = filter(None, (call.assembly_config, call.pinned_facts))
        if any(digest not in self.reconstructor.frame_values for digest in digests):
            findings.add(PROVENANCE_ALTERED, f"call {call.id}", *owner_ids)


def _iter_thread_pages() -> Iterator[dict[UUID, UUID | None]]:
    """Yield subject ids by thread id, for about `MESSAGES_PER_PAGE` messages or one long thread."""
    threads = Thread.objects.values_list("id", "subject", "frozen_through", named=True)
    page: dict[UUID, UUID | None] = {}
    page_size = 0
    for thread_id, subject_id, message_count in iter_rows(
        threads, order_by="id", size=MESSAGES_PER_PAGE
    ):
        if page and page_size + message_count > MESSAGES_PER_PAGE:
            yield page
            page, page_size = {}, 0
        page[thread_id] = subject_id
        page_size += max(message_count, 0) + THREAD_OVERHEAD_MESSAGES
    yield page


def _load_threads(thread_ids: Collection[UUID]) -> dict[UUID, _ThreadChecker]:
    """Load the rows of all these threads in three queries."""

    def fetch_columns(model: Any, *columns: str) -> Any:
        rows = model.objects.filter(thread__in=thread_ids).order_by()
        return rows.values_list("thread", *columns)

    threads: dict[UUID, _ThreadChecker] = defaultdict(_ThreadChecker)
    for thread_id, *message in fetch_columns(Message, "seq", "api", "role", "text", "form"):
        threads[thread_id].add_message(*message)
    for thread_id, *snapshot in fetch_columns(Snapshot, "id", "continues", "runs"):
        threads[thread_id].reconstructor.add_snapshot(*snapshot)
    for thread_id, *frame_value in fetch_columns(FrameValue, "digest", "written"):
        threads[thread_id].reconstructor.add_frame_value(*frame_value)
    return threads


def _extract_role_and_text(serialized_message: str, api: str) -> tuple[str, str] | None:
    """Return the role and text that recording derives from a message, or None if it is corrupt."""
    try:
        item, wire_format = json.loads(serialized_message), get_format(api)
        parts = wire_format.get_parts(item)
        paragraphs = [part.text for part in parts if part.kind in TEXT_PART_KINDS and part.text]
        return wire_format.get_role(item), PARAGRAPH_SEPARATOR.join(paragraphs)
    except (*CORRUPT_ROW_ERRORS, Error):
        return None


def _compare_payloads(
    calls: list[CallRow], subject_ids_by_thread: dict[UUID, UUID | None]
) -> list[tuple[CallRow, Problem]]:
    """Return each call whose payload is missing or altered, with that problem."""
    return [
        (call, problem)
        for call in calls
        if (problem := _compare_payload(call, subject_ids_by_thread[call.thread_id]))
    ]


def _compare_payload(call: CallRow, subject_id: Any) -> Problem | None:
    name = payloads.get_object_name(call.organization_id, subject_id, call.thread_id, call.id)
    try:
        body = payloads.read_payload(name)
    except stores.ObjectNotFound:
        return PAYLOAD_MISSING
    except payloads.CorruptPayload:
        return PAYLOAD_ALTERED
    return None if sha256(body).hexdigest() == call.digest else PAYLOAD_ALTERED


def _find_calls_requiring_payloads(calls: list[CallRow]) -> set[UUID]:
    """Return the ids of the `calls` that should have a payload now.

    Expiry is judged from sealed records, the schedules, and never from unsealed `PayloadExpiry`.
    """
    required_ids: set[UUID] = set()
    for organization_id in {call.organization_id for call in calls}:
        schedules = Schedule.objects.filter(organization=organization_id)
        periods = (schedules.aggregate(days=Min("payload_days"))["days"], Schedule().payload_days)
        min_days = min(days for days in periods if days is not None)
        failed_writes = Amendment.objects.filter(attempt=OuterRef("pk"), source="archive")
        attempts = Attempt.objects.not_erasing().filter(
            ~Exists(failed_writes),
            id__in=[call.id for call in calls],
            organization=organization_id,
            created_at__gt=timezone.now() - timedelta(days=min_days),
        )
        # The process of a call that is still `sent` may have died before writing its payload.
        required_ids.update(attempts.exclude(status=Status.SENT).values_list("id", flat=True))
    return required_ids
