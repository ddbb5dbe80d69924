"""Sends the erasure signals through a transactional outbox: after commit, and at least once."""

from collections.abc import Iterable
from contextvars import ContextVar

from django.db.models import QuerySet

from archive import signals
from archive.models import Notice, RightsRequest
from lineage.db.connections import independent_transaction
from lineage.db.pagination import iter_pages

SIGNALS = {"subject": signals.subject_erased, "thread": signals.thread_erased}

_in_flight_ids: ContextVar[frozenset[int]] = ContextVar("in_flight_ids", default=frozenset())


def create_notices(erasure: RightsRequest, kind: str, keys: Iterable[str]) -> list[Notice]:
    """Queue a signal for each key. Call it in the transaction that deletes the keys' rows."""
    if not SIGNALS[kind].has_listeners(RightsRequest):
        return []
    return Notice.objects.bulk_create(Notice(erasure=erasure, kind=kind, key=key) for key in keys)


def send_notices(notices: list[Notice]) -> None:
    """Send each notice's signal, then delete the notices. Call it after their commit."""
    if not (notice_ids := {notice.id for notice in notices}):
        return
    # A receiver may call `erase` again, as when deleting a user erases them. Stop that recursion.
    outer_ids = _in_flight_ids.get()
    with _in_flight_ids.set(outer_ids | notice_ids):
        for notice in notices:
            if notice.id not in outer_ids:
                _send_signal(notice)
    with independent_transaction():
        Notice.objects.filter(id__in=notice_ids).delete()


def send_stored_notices(notices: QuerySet[Notice]) -> None:
    for page in iter_pages(notices.select_related("erasure__organization")):
        send_notices(page)


def _send_signal(notice: Notice) -> None:
    erasure = notice.erasure
    signal_kwargs = {"org": erasure.organization.slug, notice.kind: notice.key, "erasure": erasure}
    SIGNALS[notice.kind].send_robust(RightsRequest, **signal_kwargs)
