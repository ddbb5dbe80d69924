"""What a release stored opens whole in every later one.

Each backup here holds the demo, a thread of awkward text, and throw-away secrets. It was made by
`muniment backup` at the release that it is named for, and must never be made again.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BACKUPS = sorted(Path(__file__).parent.glob("*.tar.gz"))
PRINT_CALL_DIGESTS = """
import hashlib, json, muniment
muniment.setup()
from lineage.models import Attempt

def compute_digest(call):
    evidence = muniment.evidence(call.id)
    fields = [evidence.basis and evidence.request, evidence.response, evidence.basis]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:12]

print(json.dumps({str(call.id): compute_digest(call) for call in Attempt.objects.all()}))
"""


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.name)
def test_a_releases_backup_restores_verifies_and_reads_the_same(backup, tmp_path):
    inherited = ("MUNIMENT_POSTGRES_BIN", "PATH", "HOME")
    environment = {name: os.environ[name] for name in inherited if name in os.environ}

    def run_python(*arguments):
        result = subprocess.run(
            [sys.executable, *arguments],
            env={**environment, "MUNIMENT_HOME": str(tmp_path / "home")},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run_python("-m", "muniment", "restore", backup)
    assert "No damage found" in run_python("-m", "muniment", "verify")
    expected = backup.with_name(backup.name.replace(".tar.gz", ".json")).read_text()
    assert json.loads(run_python("-c", PRINT_CALL_DIGESTS)) == json.loads(expected)
