"""Imports a stream of conversations in batches, writing one batch while the next is parsed."""

import gc
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from lineage.exceptions import Error, InvalidRequest
from muniment.importing.content_keys import KeyRegistry, assign_content_keys
from muniment.importing.conversations import Conversation, Rejection
from muniment.importing.drafts import Draft, ImportTarget, build_draft
from muniment.importing.writer import Batch, ThreadUpdate

# A batch locks its threads and subjects, so it must commit well within a live call's lock timeout.
MAX_BATCH_THREADS = 250
MAX_BATCH_MESSAGES = 5_000
MAX_BATCH_BYTES = 4 * 2**20


@dataclass
class ImportCounts:
    new_threads: int = 0
    extended_threads: int = 0
    unchanged_threads: int = 0
    added_messages: int = 0
    empty_nodes: int = 0
    rejections: int = 0

    def add_update(self, update: ThreadUpdate) -> None:
        self.added_messages += len(update.new_messages)
        if update.is_new:
            self.new_threads += 1
        elif update.new_messages:
            self.extended_threads += 1
        else:
            self.unchanged_threads += 1


def import_conversations(
    conversations: Iterable[Conversation | Rejection],
    target: ImportTarget,
    counts: ImportCounts,
    *,
    dry_run: bool,
) -> Iterator[Rejection]:
    """Store `conversations` as the result is consumed. Yield rejections, and update `counts`."""
    # This thread does all that it can, because the writer must reacquire the GIL after each query.
    with closing(KeyRegistry()) as registry, ThreadPoolExecutor(1) as executor:
        pending_write: Future[list[Rejection]] | None = None
        for items in _iter_batches(_iter_drafts(conversations, target, counts)):
            rejections = [item for item in items if isinstance(item, Rejection)]
            drafts = [item for item in items if isinstance(item, Draft)]
            batch = Batch(assign_content_keys(drafts, registry))
            yield from pending_write.result() if pending_write else ()
            pending_write = executor.submit(_write_batch, batch, rejections, counts, dry_run)
        yield from pending_write.result() if pending_write else ()


@contextmanager
def configure_interpreter() -> Iterator[None]:
    """Change process-wide settings for a bulk import, and restore them on exit.

    A batch is many small objects without cycles, which the garbage collector would spend a tenth
    of the time scanning. The writer thread would also wait 5 ms for the GIL after each query.
    """
    threshold, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(200_000)
    sys.setswitchinterval(0.0001)
    try:
        yield
    finally:
        gc.set_threshold(*threshold)
        sys.setswitchinterval(interval)


def _write_batch(
    batch: Batch, rejections: list[Rejection], counts: ImportCounts, dry_run: bool
) -> list[Rejection]:
    """Store `batch`, and return `rejections` with those of its drafts appended."""
    for draft, result in zip(batch.drafts, batch.store(dry_run=dry_run), strict=True):
        if isinstance(result, Error):
            rejections.append(Rejection(draft.location, str(result)))
        else:
            counts.add_update(result)
    counts.rejections += len(rejections)
    return rejections


def _iter_drafts(
    conversations: Iterable[Conversation | Rejection], target: ImportTarget, counts: ImportCounts
) -> Iterator[Draft | Rejection]:
    for conversation in conversations:
        if isinstance(conversation, Rejection):
            yield conversation
            continue
        counts.empty_nodes += conversation.empty_node_count or not conversation.entries
        try:
            if conversation.entries:
                yield build_draft(conversation, target)
        except InvalidRequest as error:
            yield Rejection(conversation.location, str(error))


def _iter_batches(items: Iterable[Draft | Rejection]) -> Iterator[list[Draft | Rejection]]:
    batch: list[Draft | Rejection] = []
    message_count = size = 0
    for item in items:
        batch.append(item)
        if isinstance(item, Draft):
            message_count += len(item.messages)
            size += item.size
        if (
            len(batch) >= MAX_BATCH_THREADS
            or message_count >= MAX_BATCH_MESSAGES
            or size >= MAX_BATCH_BYTES
        ):
            yield batch
            batch, message_count, size = [], 0, 0
    yield batch
