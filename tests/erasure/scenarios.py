"""Records conversations, erases and holds them, and searches for remaining copies."""

import gzip

import muniment
from archive import maintenance
from lineage.models import Thread
from tests.chat import build_assistant_message, build_request, build_user_message, record_exchange
from tests.sql import dump_all_rows


def record_conversation(subject, thread=None, turns=1, **options):
    """Record a conversation in which every text contains the thread's key. Return its calls."""
    thread, history, calls = thread or f"{subject}-chat", [], []
    for turn in range(turns):
        history.append(build_user_message(f"Question {turn} in {thread}"))
        reply = f"Answer {turn} in {thread}"
        request = build_request(*history)
        calls.append(record_exchange(request, reply, thread=thread, subject=subject, **options))
        history.append(build_assistant_message(reply))
    return calls


def record_side_thread(parent, key):
    parent = Thread.objects.get(key=parent)
    Thread.objects.create(
        organization=parent.organization, subject=parent.subject, parent=parent, key=key
    )
    return record_conversation(parent.subject.key, key)


def erase(*subject, **options):
    return muniment.erase(*subject, **{"reason": "Asked by letter", "by": "dpo", **options})


def place_hold(*subject, **options):
    return muniment.hold(*subject, **{"reason": "A dispute", "by": "counsel", **options})


def get_thread_keys():
    return sorted(Thread.objects.values_list("key", flat=True))


def find_occurrences(marker, object_store, dump_rows=dump_all_rows):
    """Return each row and object version that contains `marker`, as text, hex or gzip."""
    rows = dump_rows().splitlines()
    found = [row for row in rows if marker in row or marker.encode().hex() in row]
    for name, data in object_store.list_objects():
        content = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        if marker in name or marker.encode() in content:
            found.append(name)
    return found


def get_payload_ids(object_store):
    return sorted(name.rpartition("/")[2] for name, _ in object_store.list_objects("payloads/"))


def get_call_ids(*calls):
    return sorted(str(call.id) for call in calls)


def run_upkeep():
    """Run every periodic task, and return the errors by task name."""
    return {run.name: run.error for run in maintenance.run_once() if run.error}
