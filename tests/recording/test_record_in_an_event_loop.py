"""Neither a running event loop nor a cancelled task loses a record or a reply."""

import asyncio
import threading

import anyio
import pytest

import muniment
from lineage.models import Attempt
from tests.chat import build_completion, build_request, build_user_message, record_exchange

KEYS = {"thread": "ticket-1", "subject": "customer-1"}

pytestmark = pytest.mark.usefixtures("commits")


def test_the_blocking_functions_work_as_in_a_notebook():
    async def run_notebook_cell():
        call = record_exchange(build_request(build_user_message("Hi")), "Hello")
        muniment.amend(call.id, source="billing", cache_read_tokens=9)
        assert muniment.evidence(call.id).usage.cache_read_tokens == 9
        assert muniment.thread("ticket-1", subject="customer-1").key == "ticket-1"
        with muniment.turn("First", **KEYS, model="m") as first:
            second = muniment.turn("Second", **KEYS, model="m", conflict="refuse")
            with pytest.raises(muniment.Conflict) as conflict:
                second.begin()
            assert [message.text for message in conflict.value.messages] == ["Hi", "Hello", "First"]
            muniment.erase("customer-1", reason="request", by="dpo")
            first.settle(build_completion("Too late"))
        assert first.settlement.result == "gone"
        await asyncio.sleep(0)

    asyncio.run(run_notebook_cell())


@pytest.mark.parametrize(
    "begin",
    [
        lambda: muniment.record(build_request(build_user_message("Hi")), **KEYS),
        lambda: muniment.turn("Hi", **KEYS, model="m"),
    ],
    ids=["record", "turn"],
)
def test_a_cancel_scope_leaves_no_call_at_sent(begin):
    cancelled = threading.Event()

    async def serve_request():
        loop, settled = asyncio.get_running_loop(), asyncio.Event()

        def cancel_scope(**_):
            loop.call_soon_threadsafe(scope.cancel)
            cancelled.wait(5)

        def set_settled(**_):
            loop.call_soon_threadsafe(settled.set)

        muniment.call_recorded.connect(cancel_scope)
        muniment.call_settled.connect(set_settled)
        try:
            with anyio.CancelScope() as scope:
                async with begin():
                    pytest.fail("A cancelled call must not be sent.")
            cancelled.set()
            await asyncio.wait_for(settled.wait(), 5)
        finally:
            muniment.call_recorded.disconnect(cancel_scope)
            muniment.call_settled.disconnect(set_settled)

    asyncio.run(serve_request())
    assert Attempt.objects.get().status == "incomplete"
