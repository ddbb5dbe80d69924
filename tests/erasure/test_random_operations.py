"""Calls, holds, releases and erasures in a random order, against a model of what must remain."""

import random
from contextlib import suppress

import pytest

import muniment
from archive.models import RightsRequest
from tests.erasure.scenarios import (
    erase,
    get_call_ids,
    get_payload_ids,
    get_thread_keys,
    place_hold,
    record_conversation,
    run_upkeep,
)


class ReferenceModel:
    """A target is a subject's key, or a thread's, which starts with its subject's."""

    def __init__(self):
        self.calls, self.holds = {}, {}

    def get_threads(self, target):
        return [thread for thread in self.calls if thread.startswith(target)]

    def get_holds(self, target):
        return [
            hold
            for hold, hold_target in self.holds.items()
            if hold_target.startswith(target) or target.startswith(hold_target)
        ]

    def erase(self, target):
        for thread in self.get_threads(target):
            if not self.get_holds(thread):
                del self.calls[thread]
        return self.get_holds(target)


def build_arguments(target):
    return {"thread": target} if "/" in target else {"subject": target}


@pytest.mark.parametrize("seed", range(3))
def test_exactly_what_is_held_or_was_never_erased_remains(commits, disk_store, seed):
    rng, model, blocking_holds = random.Random(seed), ReferenceModel(), {}
    for step in range(50):
        action = (
            rng.choice(["record", "record", "hold", "release", "erase"])
            if model.calls
            else "record"
        )
        if action == "record":
            subject = rng.choice(["ann", "bob"])
            model.calls[f"{subject}/{step:02}"] = record_conversation(
                subject, f"{subject}/{step:02}"
            )[0]
            continue
        thread = rng.choice(list(model.calls))
        target = rng.choice([thread, thread[:3]])
        if action == "hold":
            model.holds[place_hold(**build_arguments(target))] = target
        elif action == "erase":
            with suppress(muniment.OnHold):
                erase(**build_arguments(target))
            blocking_holds[target] = model.erase(target)
        elif model.holds:
            released = rng.choice(list(model.holds))
            muniment.release(released, by="counsel")
            del model.holds[released]
            blocking_holds |= {
                each: model.erase(each)
                for each in blocking_holds
                if released in blocking_holds[each]
            }

        assert get_thread_keys() == sorted(model.calls)
        assert get_payload_ids(disk_store) == get_call_ids(*model.calls.values())
        still_open = RightsRequest.objects.exclude(status="completed")
        assert still_open.count() == sum(map(bool, blocking_holds.values()))

    assert (run_upkeep(), get_thread_keys()) == ({}, sorted(model.calls))
