"""Finds subjects, threads and calls by a key, a label or an id."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.db.models import F, Func, Prefetch, Q, TextField, Value
from django.db.models.functions import Cast
from django.db.models.lookups import IContains
from django.http import HttpRequest

from archive.models import Stub
from lineage.models import Attempt, Subject, Thread
from lineage.models.querysets import ProtectedQuerySet
from lineage.models.threads import KeyedModel
from muniment.console.permissions import get_organization_ids
from muniment.models.grants import ConsolePermission

MAX_MATCHES = 10
MAX_THREADS_PER_SUBJECT = 8


@dataclass(frozen=True, slots=True)
class IdentifierMatches:
    subjects: Sequence[Subject] = ()
    threads: Sequence[Thread] = ()
    calls: Sequence[Attempt] = ()
    stubs: Sequence[Stub] = ()

    def __bool__(self) -> bool:
        return bool(self.subjects or self.threads or self.calls or self.stubs)

    @property
    def is_truncated(self) -> bool:
        return MAX_MATCHES in (len(self.subjects), len(self.threads), len(self.calls))


def find_by_identifier(request: HttpRequest, text: str) -> IdentifierMatches:
    """Match `text` as an id, else as a response id, else as part of a key or label."""
    permitted = Q(organization__in=get_organization_ids(request, ConsolePermission.BROWSE))
    recent = Thread.objects.top_level().order_by("-active_at")[:MAX_THREADS_PER_SUBJECT]
    prefetch = Prefetch("threads", recent, to_attr="recent_threads")
    subjects = (
        Subject.objects.filter(permitted).select_related("organization").prefetch_related(prefetch)
    )
    threads = Thread.objects.top_level().filter(permitted).select_related("subject")
    calls = Attempt.objects.filter(permitted).select_related("thread").order_by()

    with suppress(ValueError):
        has_id = Q(id=UUID(text))
        matches = IdentifierMatches(
            list(subjects.filter(has_id)),
            list(threads.filter(has_id)),
            list(calls.filter(has_id)),
            list(Stub.objects.filter(permitted, has_id)),
        )
        if matches:
            return matches
    matching_calls = list(calls.filter(response_id=text)[:MAX_MATCHES])
    if matching_calls or "\0" in text:
        return IdentifierMatches(calls=matching_calls)
    return IdentifierMatches(
        _match_keys_and_labels(request, subjects, text),
        _match_keys_and_labels(request, threads, text),
    )


def _match_keys_and_labels[Row: KeyedModel](
    request: HttpRequest, rows: ProtectedQuerySet[Row], text: str
) -> list[Row]:
    """Return the rows with this key, then those with it in a key or in a readable label."""
    restricted_in = get_organization_ids(request, ConsolePermission.READ_RESTRICTED)
    readable = rows.readable(restricted_in=restricted_in).filter(
        organization__in=get_organization_ids(request, ConsolePermission.READ)
    )
    label_values = Func(F("labels"), Value("$.*"), function="jsonb_path_query_array")
    by_label = readable.filter(IContains(Cast(label_values, TextField()), text))
    exact = list(rows.filter(key=text)[:MAX_MATCHES])
    partial = (rows.filter(key__icontains=text) | by_label).exclude(key=text)
    return [*exact, *partial[: MAX_MATCHES - len(exact)]]
