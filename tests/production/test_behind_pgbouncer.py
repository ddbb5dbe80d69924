import os
import subprocess
import sys

import pytest

from archive.models import Receipt
from lineage.models import Attempt
from tests import pgbouncer

APPLICATION = """
from concurrent.futures import ThreadPoolExecutor
import muniment
muniment.setup()
from archive import maintenance
from django.core.management import call_command
from tests.chat import build_completion

def run_conversation(person):
    thread_keys = {"thread": f"thread-{person}", "subject": f"person-{person}"}
    for number in range(12):
        with muniment.turn(f"Question {number}", model="gpt-4o", **thread_keys) as call:
            call.settle(build_completion("Answer"))
        assert muniment.evidence(call.id).request == call.request
    muniment.amend(call.id, source="billing", cost=1)

with ThreadPoolExecutor(6) as workers:
    list(workers.map(run_conversation, range(6)))
assert not [run.error for run in maintenance.run_once() if run.error]
muniment.erase("person-0", reason="Asked", by="officer")
call_command("muniment", "verify")
"""


@pytest.mark.skipif(not (pgbouncer.PROGRAM or os.environ.get("CI")), reason="needs pgbouncer")
def test_six_writers_share_two_connections_in_transaction_mode(commits, tmp_path):
    with pgbouncer.run_pgbouncer(size=2) as url:
        environment = {**os.environ, "MUNIMENT_DATABASE_URL": url, "MUNIMENT_HOME": str(tmp_path)}
        del environment["DJANGO_SETTINGS_MODULE"], environment["MUNIMENT_SECRET_KEY"]
        subprocess.run(
            [sys.executable, "-c", APPLICATION], env=environment, check=True, timeout=180
        )
    assert Attempt.objects.filter(status="ok").count() == 5 * 12
    assert Receipt.objects.get().counts["calls"] == 12
