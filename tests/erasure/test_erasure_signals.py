"""Erasure signals are sent after the commit and before the receipt, even across a crash."""

import multiprocessing
import os
import signal

import pytest
from django.db import connection

import muniment
from archive import requests
from archive.models import Receipt, RightsRequest
from tests.erasure.scenarios import erase, find_occurrences, record_conversation, run_upkeep
from tests.sql import open_second_connection

pytestmark = pytest.mark.usefixtures("commits")


def erase_and_kill_on_signal(subject, erasure_signal):
    def run_child():
        erasure_signal.connect(
            lambda **signal_kwargs: os.kill(os.getpid(), signal.SIGKILL), weak=False
        )
        erase(subject)

    connection.close()
    process = multiprocessing.get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_each_signal_is_sent_once_even_if_a_receiver_fails(connect_receiver, capture_signal):
    record_conversation("ann", "one")
    connect_receiver(muniment.subject_erased, lambda **signal_kwargs: 1 / 0)
    subjects, threads = (
        capture_signal(muniment.subject_erased),
        capture_signal(muniment.thread_erased),
    )

    request = erase("ann").erasure
    erase("ann")

    assert subjects == [{"org": "default", "subject": "ann", "erasure": request}]
    assert threads == [{"org": "default", "thread": "one", "erasure": request}]


def test_the_deletion_is_committed_before_the_signal(connect_receiver):
    def read_subject_keys(**signal_kwargs):
        with open_second_connection() as other:
            seen.append(other.execute("SELECT key FROM lineage_subject").fetchall())

    seen = []
    record_conversation("ann")
    connect_receiver(muniment.subject_erased, read_subject_keys)
    erase("ann")

    assert seen == [[]]


@pytest.mark.parametrize("kind", ["subject", "thread"])
@pytest.mark.parametrize("resume", [run_upkeep, lambda: erase("zq-ann")], ids=["upkeep", "again"])
def test_a_signal_is_resent_if_the_process_is_killed_after_the_commit(
    disk_store, capture_signal, kind, resume
):
    record_conversation("zq-ann", "zq-ann")
    erasure_signal = getattr(muniment, f"{kind}_erased")
    erase_and_kill_on_signal("zq-ann", erasure_signal)
    assert not Receipt.objects.exists()
    signals = capture_signal(erasure_signal)

    resume()

    assert [signal_kwargs[kind] for signal_kwargs in signals] == ["zq-ann"]
    assert Receipt.objects.get().counts["subjects"] == 1
    assert find_occurrences("zq-ann", disk_store) == []


def test_a_signal_is_sent_for_a_thread_erased_before_a_refusal(disk_store, capture_signal):
    record_conversation("ann", "zq-gone")
    erase_and_kill_on_signal("ann", muniment.thread_erased)
    requests.refuse(RightsRequest.objects.get(), refusal="withdrawn", reason="Oops", by="dpo")
    signals = capture_signal(muniment.thread_erased)

    assert run_upkeep() == {}
    assert (
        [signal_kwargs["thread"] for signal_kwargs in signals],
        find_occurrences("zq-gone", disk_store),
    ) == (
        ["zq-gone"],
        [],
    )


def test_a_receiver_may_erase_the_same_person(connect_receiver):
    receipts = []
    record_conversation("ann")
    connect_receiver(
        muniment.subject_erased, lambda subject, **signal_kwargs: receipts.append(erase(subject))
    )

    assert [erase("ann")] == receipts
