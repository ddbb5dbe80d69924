import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import muniment
from lineage.assembly import leases
from lineage.models import Attempt, Message
from tests.chat import build_completion
from tests.turns.conversation import (
    create_turn,
    get_history_texts,
    get_sent_texts,
    get_stored_texts,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")


@pytest.fixture
def blocked_event(monkeypatch):
    """An event that is set once a turn is blocked by another's lease."""
    event, plan_next_step = threading.Event(), leases.plan_next_step

    def plan_and_notify(*args, **kwargs):
        step = plan_next_step(*args, **kwargs)
        if isinstance(step, leases.Blocked):
            event.set()
        return step

    monkeypatch.setattr(leases, "plan_next_step", plan_and_notify)
    return event


def test_conflict_carries_the_rejected_text_and_the_history():
    take_turn("Q1", "A1")
    with create_turn("Winner") as winner:
        with pytest.raises(muniment.Conflict) as conflict:
            take_turn("Loser", conflict="refuse")
        winner.settle(build_completion("Won"))

    assert conflict.value.text == pickle.loads(pickle.dumps(conflict.value)).text == "Loser"
    assert [message.text for message in conflict.value.messages] == ["Q1", "A1", "Winner"]
    assert 0 < conflict.value.retry_after <= 120
    assert "Loser" not in [*get_stored_texts(), str(conflict.value)]


def test_a_waiting_turn_is_sent_the_lease_holders_reply(blocked_event):
    with ThreadPoolExecutor() as pool, create_turn("Winner") as winner:
        loser = pool.submit(take_turn, "Loser")
        assert blocked_event.wait(20)
        winner.settle(build_completion("Won"))

    assert get_sent_texts(loser.result()) == ["Winner", "Won", "Loser"]


def test_concurrent_turns_on_a_new_thread_are_serialized():
    barrier = threading.Barrier(12)

    def take_concurrent_turn(number):
        barrier.wait()
        return take_turn(f"Q{number}", f"A{number}")

    with ThreadPoolExecutor(12) as pool:
        calls = list(pool.map(take_concurrent_turn, range(12)))

    history = get_history_texts()
    assert sorted(len(get_sent_texts(call)) for call in calls) == list(range(1, 24, 2))
    assert all(get_sent_texts(call) == history[: len(get_sent_texts(call))] for call in calls)
    assert [text[1:] for text in history[::2]] == [text[1:] for text in history[1::2]]


def test_async_turns_wait_without_blocking_the_event_loop():
    async def take_async_turn(text):
        async with create_turn(text) as call:
            await asyncio.sleep(0.01)
            call.settle(build_completion(f"Re {text}"))
        return len(get_sent_texts(call))

    async def run_concurrently():
        return await asyncio.gather(*map(take_async_turn, "abc"))

    assert sorted(asyncio.run(run_concurrently())) == [1, 3, 5]


def test_cancellation_during_recording_releases_the_lease():
    async def run_cancelled_turn():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def cancel_task(**signal_kwargs):
            loop.call_soon_threadsafe(task.cancel)

        muniment.call_recorded.connect(cancel_task)
        try:
            async with create_turn("Hello"):
                await asyncio.sleep(20)
        finally:
            muniment.call_recorded.disconnect(cancel_task)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_cancelled_turn())
    assert get_sent_texts(take_turn("Again", conflict="refuse")) == ["Hello", "Again"]


def test_a_lease_expires_and_its_late_reply_stays_off_the_branch():
    crashed = create_turn("Crashed", lease=0.05)
    crashed.begin()
    assert get_sent_texts(take_turn("Q2", "A2")) == ["Crashed", "Q2"]
    assert Attempt.objects.get(id=crashed.id).status == "sent"

    crashed.settle(build_completion("Late"))
    assert get_sent_texts(take_turn("Q3")) == ["Crashed", "Q2", "A2", "Q3"]
    assert "Late" in get_stored_texts()


def test_a_late_reply_does_not_drop_a_message_that_is_still_unanswered():
    slow = create_turn("Slow", lease=0.01)
    slow.begin()
    with create_turn("Q2"):
        slow.settle(build_completion("Late"))

    assert get_history_texts() == ["Slow", "Q2"]


def test_a_resent_turn_makes_no_second_call():
    first = take_turn("Refund me", "Done", idempotency_key="form-1")
    take_turn("Thanks")
    with pytest.raises(muniment.Duplicate) as duplicate:
        take_turn("Refund me", idempotency_key="form-1")

    assert (duplicate.value.call_id, duplicate.value.status) == (first.id, "ok")
    assert [reply.text for reply in duplicate.value.replies] == ["Done"]
    assert Attempt.objects.count() == 2
    with pytest.raises(muniment.InvalidRequest, match="different message"):
        take_turn("Refund me twice", idempotency_key="form-1")


def test_a_turn_resent_while_in_progress(blocked_event):
    with ThreadPoolExecutor() as pool, create_turn("Refund me", idempotency_key="k") as first:
        with pytest.raises(muniment.Duplicate) as duplicate:
            take_turn("Refund me", idempotency_key="k", conflict="refuse")
        waiting_turn = pool.submit(take_turn, "Refund me", idempotency_key="k")
        assert blocked_event.wait(20)
        first.settle(build_completion("Done"))

    assert (duplicate.value.status, duplicate.value.replies) == ("sent", [])
    assert waiting_turn.exception().replies[0].text == "Done"
    assert Attempt.objects.count() == 1


def test_a_turn_that_failed_may_be_resent():
    with pytest.raises(TimeoutError), create_turn("Refund me", idempotency_key="k"):
        raise TimeoutError
    take_turn("Refund me", "Done", idempotency_key="k")

    assert get_stored_texts() == ["Refund me", "Done"]
    assert Message.objects.get(text="Done").attempt.number == 2
