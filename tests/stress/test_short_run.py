import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the faults use Linux's system calls")
def test_every_promise_holds_under_faults():
    command = [sys.executable, "-m", "tests.stress", "--faults", "24", "--seed", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    for part in ("kill a worker", "kill postgresql", "disconnect the store", "acknowledged"):
        assert f"{part}: " in result.stdout
