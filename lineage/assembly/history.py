"""Reads a thread's current history, and edits or hides its messages.

Each change is a new row. Later turns follow it, and earlier calls still prove their input.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import Any
from uuid import UUID

from django.db import connection

from lineage.assembly.branches import Hidings, resolve_latest_seq
from lineage.assembly.options import validate_items
from lineage.assembly.state import ThreadState
from lineage.db.connections import independent_transaction
from lineage.exceptions import Conflict, InvalidRequest
from lineage.formats import get_format
from lineage.identifiers import Key, ThreadIdentifier, open_thread
from lineage.models import Hiding, Message
from lineage.recording.request import MessageContent

MAX_CONFLICT_MESSAGES = 50


def read_history(identifier: ThreadIdentifier, last: int | None) -> list[Message]:
    """Return the current branch or its `last` messages, oldest first, with changes applied."""
    if last is not None and not (type(last) is int and 0 <= last < 2**31):
        raise InvalidRequest(f"`last` must be a non-negative 32-bit integer; got {last!r:.40}.")
    with independent_transaction():
        state = ThreadState.fetch(connection.connection, identifier, get_format("openai.chat"))
        seqs = [message.seq for message in islice(state.iter_history(), last)]
        messages = Message.objects.filter(thread=state.thread_id, seq__in=seqs)
        by_seq = {message.seq: message for message in messages.select_related("thread")}
    return [by_seq[seq] for seq in reversed(seqs) if seq in by_seq]


def edit(
    seq: int, message: str | Mapping[str, Any], *, thread: Key, subject: Key, org: str | None = None
) -> Message:
    """Replace message `seq` with a new revision, and return it. Later messages are unchanged.

    Raise `Conflict` if the message has already been edited or hidden.
    """
    identifier = ThreadIdentifier.from_keys(thread, subject, org)
    with _lock_message(identifier, seq) as (original, hidings):
        if seq not in hidings:
            return _create_revision(original, message)
    text = message if isinstance(message, str) else ""
    reason = f"Message {seq} has already been edited or hidden."
    raise Conflict(reason, text, read_history(identifier, MAX_CONFLICT_MESSAGES))


def hide(seq: int, *, thread: Key, subject: Key, org: str | None = None) -> None:
    """Remove a message from the history. It remains as evidence until its subject is erased."""
    with _lock_message(ThreadIdentifier.from_keys(thread, subject, org), seq) as (message, hidings):
        if (latest_seq := resolve_latest_seq(seq, hidings)) not in hidings:
            Hiding.objects.create(thread_id=message.thread_id, seq=latest_seq)


@contextmanager
def _lock_message(identifier: ThreadIdentifier, seq: int) -> Iterator[tuple[Message, Hidings]]:
    """Lock the thread in a transaction, and yield message `seq` with the thread's hidings."""
    if type(seq) is not int:
        raise InvalidRequest(f"`seq` must be a sequence number, not {type(seq).__name__}.")
    with independent_transaction():
        thread_id = UUID(open_thread(connection.connection, identifier).id)
        message = Message.objects.filter(thread=thread_id, seq=seq).first()
        if message is None:
            raise InvalidRequest(f"The thread has no message {seq}.")
        yield message, dict(Hiding.objects.filter(thread=thread_id).values_list("seq", "revision"))


def _create_revision(original: Message, replacement: str | Mapping[str, Any]) -> Message:
    format = get_format(original.api)
    if isinstance(replacement, str):
        if any(part.kind not in ("text", "refusal", "reasoning") for part in original.parts):
            raise InvalidRequest(
                f"Message {original.seq} has more than text; `message` must be its full JSON."
            )
        text = replacement if replacement.strip() else ""
        replacement = format.build_message(format.get_role(original.item), text)
    (item,) = validate_items([replacement], format)
    if not format.get_parts(item):
        raise InvalidRequest("`message` is empty. Use `hide` to remove a message.")
    if (role := format.get_role(item)) != original.role:
        raise InvalidRequest(f"`message` has the role {role}; expected {original.role}.")
    messages = Message.objects.filter(thread=original.thread_id)
    revision = Message.objects.create(
        thread_id=original.thread_id,
        seq=messages.values_list("seq", flat=True).latest("seq") + 1,
        follows=original.follows,
        replaces=original.seq,
        api=original.api,
        **asdict(MessageContent.from_item(item, format)),
    )
    Hiding.objects.create(thread_id=original.thread_id, seq=original.seq, revision=revision.seq)
    return revision
