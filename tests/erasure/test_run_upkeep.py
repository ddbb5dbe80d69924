import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import repeat

import pytest

from archive import maintenance, requests, retention
from archive.maintenance import PeriodicTask
from archive.models import ChoreRun, Disposal, Receipt, Stub
from archive.seals import signing
from lineage.models import Thread
from tests.erasure.scenarios import erase, get_payload_ids, record_conversation, run_upkeep

pytestmark = pytest.mark.usefixtures("commits")


def test_two_upkeep_runs_can_be_concurrent(disk_store, advance_clock):
    for number in range(8):
        record_conversation(f"person-{number}")
    for number in range(4):
        requests.approve(requests.receive(f"person-{number}", reason="Asked", by="dpo"), by="dpo")
    retention.sign_schedule(by="dpo", payload_days=5, text_days=10)
    advance_clock(days=11)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: run_upkeep(), range(2))) == [{}, {}]

    assert [receipt.counts["calls"] for receipt in Receipt.objects.all()] == [1] * 4
    assert (Stub.objects.count(), get_payload_ids(disk_store)) == (4, [])


def test_a_failure_is_recorded_stops_no_other_task_and_is_retried(monkeypatch, caplog):
    def fail_first_run():
        yield 1
        if not ChoreRun.objects.filter(name="other").exists():
            raise ValueError("Somebody's words")

    tasks = [
        PeriodicTask("flaky", fail_first_run, timedelta()),
        PeriodicTask("other", lambda: [2, 3], timedelta()),
    ]
    monkeypatch.setattr(maintenance, "PERIODIC_TASKS", tasks)

    maintenance.run_once()
    first, other = ChoreRun.objects.all()
    assert (first.error, first.succeeded_at, other.done) == ("It failed: ValueError.", None, 5)
    assert "ValueError" in caplog.text
    assert "Somebody's words" not in caplog.text

    assert run_upkeep() == {}
    assert ChoreRun.objects.get(name="flaky").succeeded_at


def test_run_forever_interleaves_tasks_and_respects_their_intervals(monkeypatch):
    stop, run_names = threading.Event(), []

    def record_run(name):
        run_names.append(name)
        if run_names.count("often") == 3:
            stop.set()
        return []

    tasks = [
        PeriodicTask("endless", lambda: repeat(1), timedelta()),
        PeriodicTask("hourly", lambda: record_run("hourly"), timedelta(hours=1)),
        PeriodicTask("often", lambda: record_run("often"), timedelta()),
    ]
    monkeypatch.setattr(maintenance, "PERIODIC_TASKS", tasks)
    monkeypatch.setattr(maintenance, "POLL_INTERVAL_SECONDS", 0.01)

    maintenance.run_forever(stop)

    assert run_names == ["hourly", "often", "often", "often"]


def test_every_deletion_of_sealed_records_has_a_signed_disposal(settings, tmp_path, advance_clock):
    settings.MUNIMENT = {**settings.MUNIMENT, "SIGNING_KEY_FILE": tmp_path / "key"}
    signing.rotate_signing_key()
    for subject in ("erased", "deleted", "expired"):
        record_conversation(subject)
    retention.sign_schedule(by="dpo", payload_days=5, text_days=10)
    owners = dict(Thread.objects.values_list("id", "subject__key"))
    assert run_upkeep() == {}

    erase("erased")
    Thread.objects.get(key="deleted-chat").delete()
    advance_clock(days=11)
    assert run_upkeep() == {}

    assert {owners[disposal.owner]: disposal.ground for disposal in Disposal.objects.all()} == {
        "erased": "erasure",
        "deleted": "deletion",
        "expired": "expiry",
    }
