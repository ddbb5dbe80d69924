import io
import socket

import psycopg
import pytest
from django.core.management import CommandError, call_command

from lineage.exceptions import Error
from muniment import commands
from muniment.commands import migrate


def test_help_lists_every_command_and_touches_nothing(install):
    installation = install()
    result = installation.run_command("--help")
    assert result.returncode == 0, result.stderr
    assert all(f"\n    {name}" in result.stdout for name in commands.get_command_names())
    assert not installation.home.exists()


def test_an_unreachable_database_is_one_sentence(install):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/muniment"
        result = install().run_command("migrate", MUNIMENT_DATABASE_URL=url)
    assert result.returncode == 1
    assert result.stderr.startswith("The database cannot be reached")
    assert result.stderr.count("\n") == 1
    assert "hunter2" not in result.stderr


def test_an_existing_server_is_migrated_only_when_asked(running, install):
    with psycopg.connect(running.cluster.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE muniment_own")
    other = install("other")
    other.env["MUNIMENT_DATABASE_URL"] = f"{running.cluster.url}_own"

    refused = other.run_command("serve", "--port", "0")
    assert refused.stderr == "The database is not up to date, so run `muniment migrate` first.\n"
    assert other.run_command("migrate").stdout == "The database is up to date.\n"
    assert not other.cluster.directory.exists()


@pytest.mark.parametrize(
    ("failure", "sentence", "status"),
    [
        (Error("Nothing matched \x1b[2J."), "Nothing matched \\x1b[2J.", 1),
        (KeyboardInterrupt(), "Interrupted.", 130),
        (FileNotFoundError(2, "No such file", "a.csv"), "No such file: a.csv.", 1),
    ],
)
def test_failures_become_a_sentence_and_a_status(monkeypatch, failure, sentence, status):
    def raise_failure(self, **options):
        raise failure

    monkeypatch.setattr(migrate.Command, "handle", raise_failure)
    with pytest.raises(CommandError) as error:
        call_command("muniment", "migrate")
    assert (str(error.value), error.value.returncode) == (sentence, status)


def test_commands_run_through_manage_py(transactional_db):
    output = io.StringIO()
    call_command("muniment", "migrate", stdout=output)
    assert output.getvalue() == "The database is up to date.\n"
