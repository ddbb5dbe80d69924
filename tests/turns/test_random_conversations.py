"""Random turns, tool loops, failures and edits, checked against a list as the reference model."""

import random

import pytest

import muniment
from lineage.assembly.state import clear_cache
from lineage.recording.state import clear_state_cache
from tests.turns.conversation import (
    APIS,
    OPTIONS,
    THREAD,
    build_response,
    create_turn,
    get_sent_parts,
    is_proven,
    make_summarizer,
    pad_text,
    settle_call,
)


def get_label(text):
    return text.partition(" ")[0]


@pytest.mark.parametrize("overflow", ["window", "summarize"])
@pytest.mark.parametrize("api", APIS)
def test_each_call_is_sent_the_end_of_the_conversation(commits, set_tier, api, overflow):
    set_tier("lean")
    rng = random.Random(api + overflow)
    options = {"api": api, "overflow": overflow, "context_window": 900}
    options["summarizer"] = make_summarizer("Summary", api=api)
    expected, calls = [], []

    def settle_and_check(call, reply):
        settle_call(call, reply)
        texts = [get_label(part.text) for part in get_sent_parts(call) if part.kind == "text"]
        assert texts == expected[-len(texts) :]
        ids = [
            [p.id for p in get_sent_parts(call) if p.kind == k]
            for k in ("tool_call", "tool_result")
        ]
        assert ids[0] == ids[1]
        account = muniment.account(call.id)
        assert len(account.verbatim) == len(call.request[call.format.items_key]) - (
            api != "anthropic.messages" and bool(account.summarized)
        )
        assert overflow == "window" or "window" not in account.reasons.values()
        calls.append((call, account))
        return call

    for step in range(36):
        if rng.random() < 0.2:
            clear_cache()
            clear_state_cache()
        action = rng.choice(["say", "say", "tools", "fail", "edit", "hide", "regenerate"])
        question, answer = (pad_text(f"{prefix}{step}", rng.randrange(5, 150)) for prefix in "QA")
        if action in ("edit", "hide") and expected:
            message = rng.choice(
                [m for m in muniment.history(**THREAD) if get_label(m.text) in expected]
            )
            index = expected.index(get_label(message.text))
            if action == "edit":
                expected[index] = muniment.edit(message.seq, f"{expected[index]}e", **THREAD).text
            else:
                muniment.hide(message.seq, **THREAD)
                del expected[index]
        elif action == "regenerate" and (
            question_indexes := [i for i, s in enumerate(expected) if s[0] == "Q"]
        ):
            del expected[question_indexes[-1] + 1 :]
            settle_and_check(muniment.regenerate(**OPTIONS, **options), answer)
            expected.append(get_label(answer))
        else:
            expected.append(get_label(question))
            call = create_turn(question, **options)
            if action == "tools":
                call = settle_and_check(call, build_response(api, tools=[f"t{step}"])).answer(
                    {f"t{step}": "Done"}
                )
            settle_and_check(call, {"error": {"message": "Down"}} if action == "fail" else answer)
            expected += [] if action == "fail" else [get_label(answer)]

    assert any(account.summarized or "window" in account.reasons.values() for _, account in calls)
    for call, account in calls:
        assert is_proven(call)
        assert not muniment.account(call.id).compare(account)
