"""Compares the journal with what is stored, and yields each broken promise."""

import gzip
import re

from django.core.management import CommandError, call_command

import muniment
from archive.models import RightsRequest
from lineage.identifiers import compute_keyed_hashes
from lineage.models import ErasedKey, Message, Thread
from tests.sql import dump_all_rows
from tests.stress.workers import compute_digest


def find_violations(home, journal):
    events = {}
    for entry in journal:
        events.setdefault(entry["event"], []).append(entry)
    stored_threads = set(Thread.objects.values_list("key", flat=True))
    erasure_subjects = {entry["subject"] for entry in events.get("erasure asked", [])}
    tombstones = set(ErasedKey.objects.values_list("hash", flat=True))

    for entry in events.get("crashed", []):
        yield f"a worker met an error that is not Muniment's:\n{entry['traceback']}"

    for sent in events["sent"]:
        if sent["thread"] in stored_threads:
            yield from _check_input(sent)
        elif (
            sent["subject"] not in erasure_subjects
            or _hash_thread_key(sent["thread"]) not in tombstones
        ):
            yield f"call {sent['call']} vanished without an erasure"

    replies = set(Message.objects.filter(role="assistant").values_list("text", flat=True))
    for entry in events["acknowledged"]:
        if entry["thread"] in stored_threads and entry["reply"] not in replies:
            yield f"the reply to call {entry['call']} was lost"

    erased = {thread for entry in events.get("erased", []) for thread in entry["threads"]}
    for thread in erased & stored_threads | _find_threads_with_text(home) - stored_threads:
        yield f"text of erased thread {thread} is still stored"

    yield from _find_deletions_under_hold(events)
    if RightsRequest.objects.filter(status__in=["running", "held"]).exists():
        yield "an erasure never finished"
    try:
        call_command("muniment", "verify")
    except CommandError as error:
        yield f"verify says: {error}"


def _check_input(sent):
    try:
        if compute_digest(muniment.evidence(sent["call"]).request) != sent["digest"]:
            yield f"call {sent['call']} has another input"
    except muniment.Error as error:
        yield f"call {sent['call']} has no proven input: {error}"


def _hash_thread_key(thread):
    return compute_keyed_hashes("thread", "default", thread)[0]


def _find_threads_with_text(home):
    texts = [dump_all_rows()]
    for path in (home / "archive" / "payloads").rglob("*"):
        if path.is_file() and (compressed := path.read_bytes()):
            texts.append(gzip.decompress(compressed).decode())
    return {thread for text in texts for thread in re.findall(r"<(\w+-person-[\d-]+)>", text)}


def _find_deletions_under_hold(events):
    at_release = {}
    for entry in events.get("releasing", []):
        at_release.setdefault(entry["hold"], set(entry["threads"]))
    for entry in events.get("held", []):
        for thread in set(entry["threads"]) - at_release[entry["hold"]]:
            yield f"thread {thread} was deleted under hold {entry['hold']}"
