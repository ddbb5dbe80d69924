"""What every subcommand has in common: discovery, output streams and shared arguments."""

import io

import pytest
from django.core.management import CommandError, call_command, get_commands

from archive.models import Access
from muniment.commands import get_command_names, load_command
from muniment.commands._base import Subcommand, create_private_file
from tests.chat import build_request, build_user_message, record_exchange


@pytest.mark.parametrize("name", get_command_names())
def test_a_subcommand_has_help_and_shadows_no_management_command(name):
    command = load_command(name)
    assert isinstance(command, Subcommand)
    assert command.help.strip().partition("\n")[0].endswith(".")
    assert get_commands().get(name) != "muniment"


def test_call_command_captures_both_streams(commits, tmp_path, capsys):
    path = tmp_path / "history.jsonl"
    path.write_text('{"messages": [{"role": "user", "content": "Hello"}]}\n')
    stdout, stderr = io.StringIO(), io.StringIO()
    with pytest.raises(CommandError, match="1 conversation was rejected"):
        call_command("muniment", "import", path, stdout=stdout, stderr=stderr)
    assert stdout.getvalue().startswith("Messages added")
    assert "--subject" in stderr.getvalue()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], ("login", "rights")), (["--by", "ada", "--purpose", "audit"], ("ada", "audit"))],
)
def test_by_and_purpose_reach_the_access_log(commits, tmp_path, monkeypatch, arguments, expected):
    monkeypatch.setenv("LOGNAME", "login")
    record_exchange(build_request(build_user_message("Hello")), subject="customer-1")
    output = ["--out", tmp_path / "export.zip"]
    call_command("muniment", "export", "customer-1", *output, *arguments, stdout=io.StringIO())
    assert set(Access.objects.values_list("by", "purpose")) == {expected}


def test_a_private_file_has_mode_0600_and_never_replaces_a_file(tmp_path):
    path = tmp_path / "output"
    with create_private_file(path) as file:
        file.write(b"first")
    with pytest.raises(FileExistsError), create_private_file(path) as file:
        file.write(b"second")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"first", 0o600)


def test_an_interrupted_private_file_is_deleted(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_private_file(tmp_path / "output"):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
