import io
import json
import stat
import tarfile

import pytest

from lineage.exceptions import Error
from muniment.standalone import embedded, restore

RECORD = """
import muniment
from tests.chat import build_request, build_user_message, record_exchange
muniment.setup()
for name in {}:
    request = build_request(build_user_message(f"I am {{name}}"))
    print(record_exchange(request, thread=f"chat-{{name}}", subject=name).id)
"""
AFTERWARDS = f"""{RECORD.format(["carol"])}
muniment.erase("bob", reason="Asked.", by="dpo")
from django.core.management import call_command
call_command("muniment", "seal")
"""
INSPECT = """
import muniment
muniment.setup()
from lineage.models import Message, Subject
print(*Subject.objects.values_list("key", flat=True))
for forbidden in (Message.objects.all().delete, lambda: muniment.thread("chat-bob", subject="bob")):
    try:
        forbidden()
    except Exception as refusal:
        print(type(refusal).__name__)
"""


def test_a_backup_restores_the_evidence_and_repeats_later_erasures(running, install, tmp_path):
    backup = tmp_path / "monday.tar.gz"
    ann, _ = running.run_script(RECORD.format(["ann", "bob"])).split()
    assert running.run_command("backup", backup).stdout == f"Backed up to {backup}.\n"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    running.run_script(AFTERWARDS)

    assert "stop them first" in running.run_command("restore", backup, "--replace").stderr
    embedded.leave(running.home)
    restored = running.run_command("restore", backup, "--replace")
    assert restored.stdout.endswith("Erasures applied again: 1.\n"), restored.stderr
    assert "`muniment verify` names the lost ones" in restored.stdout
    assert running.run_script(INSPECT).split() == ["ann", "IntegrityError", "Erased"]
    assert [path.name for path in running.home.glob("archive/payloads/*/*/*/*")] == [ann]
    assert len([*running.home.glob("replaced-*/archive/payloads/*/*/*/*")]) == 2

    other_installation = install("another machine")
    wrong_key = other_installation.run_command("restore", backup, MUNIMENT_SECRET_KEY="another")
    assert wrong_key.stderr.startswith("Set MUNIMENT_SECRET_KEY as it was")
    assert other_installation.run_command("restore", backup).returncode == 0
    shown = json.loads(other_installation.run_command("show", ann, "--json").stdout)
    assert (shown["basis"], shown["request"]["messages"][0]["content"]) == ("archived", "I am ann")


def build_tarball(*names):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    return content.getvalue()


VALID_BACKUP = build_tarball("database.dump", "secret-key-check")
CORRUPT_BACKUPS = {
    "empty": b"",
    "text": b"text",
    "cut short": VALID_BACKUP[:-4],
    "bad checksum": VALID_BACKUP[:-8] + bytes(8),
    "escaping": build_tarball("archive/../../escaped"),
    "no dump": build_tarball(),
}


def test_a_damaged_backup_changes_nothing(installed, tmp_path):
    before = sorted(installed.home.iterdir())
    for name, content in CORRUPT_BACKUPS.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(Error, match=f"{name} is not a whole backup"):
            restore.restore_backup(installed.home, tmp_path / name, lambda: None)
        assert sorted(installed.home.iterdir()) == before, name
