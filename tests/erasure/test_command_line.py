import io
import json
import stat
from zipfile import ZipFile

import pytest
from django.core.management import CommandError, call_command

from archive import requests, stores
from archive.models import Receipt
from lineage.models import Subject
from tests.erasure.scenarios import get_thread_keys, record_conversation


@pytest.fixture
def run_command(commits, capsys):
    record_conversation("ann", turns=2)

    def run_command(line):
        capsys.readouterr()
        call_command("muniment", *line.split())
        return capsys.readouterr().out

    return run_command


def test_erase_without_yes_only_prints_the_preview(run_command, capsys):
    run_command("hold ann --thread ann-chat --reason dispute --by counsel")
    record_conversation("ann", "other")
    for option in ("", "--json"):
        with pytest.raises(CommandError, match="Add --yes"):
            run_command(f"erase ann --reason asked {option}")
        assert "ann-chat" in (output := capsys.readouterr().out)

    assert json.loads(output)["counts"]["threads"] == 1
    assert get_thread_keys() == ["ann-chat", "other"]


def test_erase_prompts_for_confirmation_at_a_terminal(run_command, monkeypatch):
    def set_terminal_input(text):
        monkeypatch.setattr(
            "sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(text)
        )

    set_terminal_input("\n")
    with pytest.raises(CommandError, match="Nothing was erased"):
        run_command("erase ann --reason asked")
    set_terminal_input("yes\n")
    receipt = run_command("erase ann --reason asked --received 2020-02-03")

    assert "calls: 2" in receipt
    assert "2020-02-03" in receipt
    assert run_command("erase ann --receipt") == receipt


def test_an_unknown_key_fails(run_command):
    for line in ("erase anm --reason asked", "erase anm --receipt", "hold anm --reason dispute"):
        with pytest.raises(CommandError, match="Nothing matched"):
            run_command(line)


def test_a_second_person_approves(run_command):
    requests.require_second_person(True, by="counsel")
    with pytest.raises(CommandError, match="second person"):
        run_command("erase ann --reason asked --by dpo --yes")

    receipt = json.loads(run_command("erase ann --approve --by counsel --yes --json"))
    assert (receipt["requested_by"], receipt["approved_by"]) == ("dpo", "counsel")


def test_holds_are_listed_and_their_release_resumes_an_erasure(run_command):
    first = json.loads(run_command("hold ann --reason dispute --json"))
    run_command("hold --thread ann-chat --reason subpoena --owner counsel")
    with pytest.raises(CommandError, match="A hold stops"):
        run_command("erase ann --reason asked --yes")
    assert "owned by counsel: subpoena" in run_command("hold ann --list")
    with pytest.raises(CommandError, match="Several"):
        run_command("hold ann --release")

    run_command(f"hold ann --release {first['id']}")
    assert "on thread ann-chat" in run_command("hold ann --release")
    assert Receipt.objects.count() == 1


def test_a_restriction_is_placed_and_released(run_command):
    run_command("hold ann --restrict --reason contested")
    assert Subject.objects.values_list("restricted", "held").get() == (True, False)
    run_command("hold ann --restrict --release")
    assert not Subject.objects.get().restricted


def test_an_export_is_private_and_never_overwrites_or_leaves_a_partial_file(run_command, tmp_path):
    out = tmp_path / "ann.zip"
    with pytest.raises(CommandError, match="Nothing matched"):
        run_command(f"export anm --out {out}")
    run_command(f"export ann --out {out}")
    with pytest.raises(CommandError, match="File exists"):
        run_command(f"export ann --out {out}")

    with ZipFile(out) as bundle:
        assert bundle.namelist() == ["data.json", "index.html"]
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_upkeep_fails_until_a_lost_store_is_declared_destroyed(run_command, create_object_store):
    lost = stores.get_store().ensure_identity()
    create_object_store("disk")
    with pytest.raises(CommandError, match="not finished"):
        run_command("erase ann --reason asked --yes")
    with pytest.raises(CommandError, match="could not finish erasures"):
        run_command("upkeep --once")

    tasks = json.loads(run_command(f"upkeep --once --json --archive-destroyed {lost}"))
    assert {"chore": "finish erasures", "done": 1, "error": ""} in tasks


def test_a_release_reports_the_status_of_the_blocked_erasure(run_command):
    run_command("hold ann --reason dispute")
    with pytest.raises(CommandError, match="A hold stops"):
        run_command("erase ann --reason asked --yes")

    assert "was waiting for it, and is completed." in run_command("hold ann --release")
