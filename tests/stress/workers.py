"""The jobs that the application's processes repeat until they are killed."""

import hashlib
import json
import time
import traceback
from datetime import timedelta

from django.db import DatabaseError, InterfaceError, connection
from django.utils.timezone import now

import muniment
from archive import maintenance
from archive.models import Hold
from lineage.models import Thread
from tests.chat import (
    build_assistant_message,
    build_completion,
    build_request,
    build_system_message,
    build_user_message,
)
from tests.stress.journal import log_event

SUBJECT_COUNT = 20
THREAD_SECONDS = 3


def compute_digest(request):
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


def choose_thread(rng, kind):
    """Workers contend for the same few threads, and all move on to new ones together."""
    subject = f"person-{rng.randrange(SUBJECT_COUNT)}"
    return {"subject": subject, "thread": f"{kind}-{subject}-{int(time.time() / THREAD_SECONDS)}"}


def generate_marked_text(rng, thread_keys):
    return f"<{thread_keys['thread']}> {rng.random()}"


def run_call(rng, call, thread_keys):
    reply = generate_marked_text(rng, thread_keys)
    with call:
        log_event("sent", call=call.id, digest=compute_digest(call.request), **thread_keys)
        time.sleep(rng.random() / 100)
        call.settle(build_completion(reply))
    if call.settlement.reply_stored:
        log_event("acknowledged", call=call.id, reply=reply, **thread_keys)
    return reply


def record_conversation(rng):
    thread_keys, history = choose_thread(rng, "recorded"), []
    for _ in range(rng.randint(1, 8)):
        history.append(build_user_message(generate_marked_text(rng, thread_keys)))
        request = build_request(
            build_system_message(generate_marked_text(rng, thread_keys)),
            *history[-rng.randint(3, 9) :],
        )
        history.append(
            build_assistant_message(
                run_call(rng, muniment.record(request, **thread_keys), thread_keys)
            )
        )


def edit_history(rng):
    thread_keys = choose_thread(rng, "assembled")
    turn = muniment.turn(
        generate_marked_text(rng, thread_keys),
        model="gpt-4o",
        conflict="refuse",
        lease=1,
        **thread_keys,
    )
    run_call(rng, turn, thread_keys)
    if history := muniment.history(**thread_keys):
        seq = rng.choice(history).seq
        if rng.random() < 0.5:
            muniment.edit(seq, generate_marked_text(rng, thread_keys), **thread_keys)
        else:
            muniment.hide(seq, **thread_keys)


def erase_subject(rng):
    time.sleep(rng.random() / 2)
    subject = (
        f"person-{rng.randrange(SUBJECT_COUNT // 2)}"  # The others' calls must last to the end.
    )
    threads = list(Thread.objects.filter(subject__key=subject).values_list("key", flat=True))
    log_event("erasure asked", subject=subject)
    muniment.erase(subject, reason="Asked to be forgotten", by="officer")
    log_event("erased", threads=threads)


def place_hold(rng):
    subject = choose_thread(rng, "")["subject"]
    threads = Thread.objects.filter(subject__key=subject).values_list("key", flat=True)
    thread = threads.last() if rng.random() < 0.5 else None
    placed = muniment.hold(subject, thread=thread, reason="A dispute", by="counsel")
    held = [thread] if thread else list(threads)
    log_event("held", hold=placed.id, threads=held)
    time.sleep(rng.random() / 2)
    release_hold(placed, held)


def release_hold(placed, held):
    stored_threads = Thread.objects.filter(key__in=held).values_list("key", flat=True)
    log_event("releasing", hold=placed.id, threads=list(stored_threads))
    muniment.release(placed, by="counsel")


def run_upkeep(rng):
    """Run upkeep, and release the holds whose worker was killed."""
    time.sleep(rng.random() / 2)
    maintenance.run_once()
    for placed in Hold.objects.filter(released_at=None, placed_at__lt=now() - timedelta(seconds=3)):
        release_hold(placed, Thread.objects.values("key"))


JOBS = [
    record_conversation,
    record_conversation,
    record_conversation,
    edit_history,
    edit_history,
    erase_subject,
    place_hold,
    run_upkeep,
    run_upkeep,
]


def run_worker(job, rng):
    while True:
        try:
            job(rng)
        except muniment.Error as error:
            log_event(f"refused with {type(error).__name__}")
            time.sleep(0.02)
        except DatabaseError, InterfaceError:
            connection.close()
            time.sleep(0.02)
        except Exception:
            log_event("crashed", traceback=traceback.format_exc())
