"""Answers a request for access with one zip file: the subject's data as JSON and as a page."""

import io
from collections.abc import Iterator
from zipfile import ZIP_DEFLATED, ZipFile

from django.db.models.functions import Now

from archive.access_log import Actor, get_audit_actor_name, log_access
from archive.export.data import iter_json
from archive.export.page import iter_html
from archive.models import Access, RightsRequest
from archive.targets import KeyOrInstance, find_target
from lineage.db.connections import independent_transaction
from lineage.exceptions import Erased
from lineage.models import Subject

CHUNK_BYTES = 64 * 1024


def export(
    subject: KeyOrInstance,
    *,
    by: Actor,
    purpose: str = Access.Purpose.RIGHTS,
    org: str | None = None,
) -> Iterator[bytes]:
    """Log the export, and return the zip file in chunks. After an error the file is invalid."""
    with independent_transaction():
        row = find_target(subject, None, org).subject
        assert row is not None
        thread_count = _count_exportable_threads(row)
    log_access(
        Access.Action.EXPORT,
        by=by,
        purpose=purpose,
        organization_id=row.organization_id,
        subject_id=row.id,
    )
    return _iter_zip(row, thread_count, by if purpose == Access.Purpose.RIGHTS else None)


class _StreamBuffer(io.RawIOBase):
    """An unseekable buffer, so that `zipfile` never rewrites bytes that have been sent."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pending += data
        return len(data)

    def drain(self) -> bytes:
        return self.pending.take_bytes()


def _iter_zip(subject: Subject, thread_count: int, answered_by: Actor | None) -> Iterator[bytes]:
    buffer = _StreamBuffer()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as zip_file:
        for name, iter_text in {"data.json": iter_json, "index.html": iter_html}.items():
            with zip_file.open(name, "w", force_zip64=True) as member:
                for text in iter_text(subject):
                    # A lone surrogate has no UTF-8 form. Its backslash escape is its JSON escape.
                    member.write(text.encode(errors="backslashreplace"))
                    if len(buffer.pending) >= CHUNK_BYTES:
                        yield buffer.drain()
    with independent_transaction():
        if _count_exportable_threads(subject) < thread_count:
            raise Erased("Some of this subject's data was deleted during the export. Try again.")
        # Resolved now, while the subject is known to exist.
        actor_name = get_audit_actor_name(answered_by, subject.id) if answered_by else None
    yield buffer.drain()
    if actor_name:
        _complete_access_request(subject, actor_name)


def _count_exportable_threads(subject: Subject) -> int:
    if not Subject.objects.not_erasing().filter(id=subject.id).exists():
        raise Erased("This subject is being erased.")
    return subject.threads.not_erasing().count()


def _complete_access_request(subject: Subject, actor_name: str) -> None:
    requests = RightsRequest.objects.open().for_target(subject.id, None)
    with independent_transaction():
        requests.filter(kind=RightsRequest.Kind.ACCESS).update(
            status=RightsRequest.Status.COMPLETED, approved_by=actor_name, closed_at=Now()
        )
