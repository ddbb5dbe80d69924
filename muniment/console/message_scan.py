"""Scans messages for a phrase. Their text has no index, so each pass is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from uuid import UUID

from django.db.models import Case, F, OuterRef, QuerySet, Subquery, TextField, Value, When

from archive.search.passages import Passage
from archive.search.phrases import Excerpt, Phrase, fold_text
from lineage.formats import get_format
from lineage.models import Message, Thread

# The number of messages that a pass aims to read. It always finishes its last thread.
FIRST_PASS_MESSAGES = 3_000
LATER_PASS_MESSAGES = 100_000
MIN_THREAD_COST = 10
"""A thread counts as at least this many messages."""
MAX_HITS = 50
# A thread is marked active when a call begins, and the reply may come much later.
_MAX_CALL_DURATION = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Hit:
    thread_id: UUID
    seq: int
    excerpt: Excerpt


@dataclass(frozen=True, slots=True)
class ScanCursor:
    """Threads are scanned newest first, and each from its first message."""

    thread_id: UUID
    seq: int


@dataclass(frozen=True, slots=True)
class ScanResult:
    hits: list[Hit]
    message_count: int
    next_cursor: ScanCursor | None
    """None if every message has been scanned."""


def scan_threads(
    phrase: Phrase,
    threads: QuerySet[Thread],
    since: datetime | None,
    until: datetime | None,
    cursor: ScanCursor | None,
) -> ScanResult:
    """Run one pass over `threads`, from `cursor` or else from the newest."""
    messages = Message.objects.all()
    if since:
        threads = threads.filter(active_at__gte=since - _MAX_CALL_DURATION)
        messages = messages.filter(created_at__gte=since)
    if until:
        threads = threads.filter(created_at__lt=until)
        messages = messages.filter(created_at__lt=until)
    if cursor:
        threads = threads.filter(id__lte=cursor.thread_id)
        messages = messages.exclude(thread=cursor.thread_id, seq__lt=cursor.seq)

    budget = LATER_PASS_MESSAGES if cursor else FIRST_PASS_MESSAGES
    thread_ids, next_thread_id = _select_threads(threads, budget)
    hits: list[Hit] = []
    message_count = 0
    for thread_id, seq, excerpt in _match_messages(phrase, messages.filter(thread__in=thread_ids)):
        if len(hits) == MAX_HITS:
            return ScanResult(hits, message_count, ScanCursor(thread_id, seq))
        message_count += 1
        if excerpt:
            hits.append(Hit(thread_id, seq, excerpt))
    next_cursor = ScanCursor(next_thread_id, 0) if next_thread_id else None
    return ScanResult(hits, message_count, next_cursor)


def find_hits(messages: QuerySet[Message], phrase: Phrase, limit: int) -> list[Hit]:
    matches = _match_messages(phrase, messages)
    hits = (Hit(thread_id, seq, excerpt) for thread_id, seq, excerpt in matches if excerpt)
    return list(islice(hits, limit))


def _select_threads(threads: QuerySet[Thread], budget: int) -> tuple[list[UUID], UUID | None]:
    """Return the ids of the newest threads that hold about `budget` messages, and of the next."""
    last_seq = Message.objects.filter(thread=OuterRef("id")).order_by("-seq").values("seq")[:1]
    newest = threads.order_by("-id").values_list("id", Subquery(last_seq))
    thread_ids: list[UUID] = []
    for thread_id, message_count in newest[: budget // MIN_THREAD_COST + 1]:
        if budget <= 0:
            return thread_ids, thread_id
        thread_ids.append(thread_id)
        budget -= max(message_count or 0, MIN_THREAD_COST)
    return thread_ids, None


def _match_messages(
    phrase: Phrase, messages: QuerySet[Message]
) -> Iterator[tuple[UUID, int, Excerpt | None]]:
    """Yield the thread id and `seq` of every message, with its excerpt if it has the phrase."""
    # A reply's form holds its tool calls. A user's may hold megabytes of image, so is not fetched.
    reply_form = Case(
        When(role="assistant", then=F("form")), default=Value(""), output_field=TextField()
    )
    rows = messages.order_by("-thread_id", "seq")
    for thread_id, seq, text, api, form in rows.values_list(
        "thread", "seq", "text", "api", reply_form
    ):
        excerpt = phrase.find(text)
        if not excerpt and ("\\" in form or phrase.folded in fold_text(form)):
            item = Message(api=api, text=text, form=form).item
            texts = Passage(get_format(api), item, index=0).searchable_texts
            excerpt = next(filter(None, map(phrase.find, texts)), None)
        yield thread_id, seq, excerpt
