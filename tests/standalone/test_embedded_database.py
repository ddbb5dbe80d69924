import os
import pwd
import signal
import stat
import sys
from pathlib import Path

import psycopg
import pytest

from lineage.exceptions import Error
from muniment.standalone import embedded
from muniment.standalone.embedded import programs, server
from tests.polling import wait_until

JOIN_UNTIL_EOF = """
import os, pathlib, sys
from muniment.standalone import embedded
embedded.join(pathlib.Path(os.environ["MUNIMENT_HOME"]))
{}
print("ready", flush=True)
sys.stdin.read()
"""


def start_client_process(installation, extra_code="", **env):
    process = installation.start("-c", JOIN_UNTIL_EOF.format(extra_code), **env)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def fetch_value(installation, sql):
    with psycopg.connect(installation.cluster.url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def is_accepting_connections(installation):
    return psycopg.pq.PGconn.ping(installation.cluster.url.encode()) == psycopg.pq.Ping.OK


def test_it_is_private_durable_and_folds_case(running):
    for setting in ("fsync", "synchronous_commit", "full_page_writes", "data_checksums"):
        assert fetch_value(running, f"SHOW {setting}") == "on"
    assert fetch_value(running, "SHOW listen_addresses") == ""
    assert fetch_value(running, "SELECT lower('ÉΩЖ')") == "éωж"
    assert stat.S_IMODE(running.cluster.data.stat().st_mode) == 0o700


def test_its_log_holds_no_statement_or_row(running):
    fetch_value(running, "CREATE TABLE note (body text CHECK (length(body) < 3))")
    with pytest.raises(psycopg.errors.CheckViolation):
        fetch_value(running, "INSERT INTO note VALUES ('my card is 4242')")
    log = running.cluster.log.read_text()
    assert "violates check constraint" in log
    assert "4242" not in log.partition("violates check constraint")[2]


def test_it_stops_with_the_last_of_its_users(installed):
    first, second = start_client_process(installed), start_client_process(installed)
    first.communicate()
    assert is_accepting_connections(installed)
    second.communicate()
    assert not server.is_running(installed.cluster)
    assert not (installed.cluster.data / "postmaster.pid").exists()


def test_it_stops_when_its_last_user_is_killed(installed):
    start_client_process(installed).kill()
    wait_until(lambda: not server.is_running(installed.cluster))


def test_a_forked_child_does_not_stop_it(installed):
    start_client_process(installed, extra_code="os.fork() or sys.exit(); os.wait()")
    assert is_accepting_connections(installed)


def test_it_outlasts_a_parent_that_leaves_a_child_behind(installed):
    parent = start_client_process(installed, extra_code="os.fork() and sys.exit()")
    parent.wait()
    assert is_accepting_connections(installed)
    parent.communicate()


def test_it_comes_back_from_kill_9_with_its_data(running):
    fetch_value(running, "CREATE TABLE kept AS SELECT 'committed' AS word")
    killed = server.read_pid(running.cluster)
    os.kill(killed, signal.SIGKILL)
    wait_until(
        lambda: is_accepting_connections(running) and server.read_pid(running.cluster) != killed
    )
    assert fetch_value(running, "SELECT word FROM kept") == "committed"


def test_it_starts_although_its_old_pid_belongs_to_another_process(installed):
    for name in ("postmaster.pid", ".s.PGSQL.5432.lock"):
        (installed.cluster.data / name).write_text(f"{os.getpid()}\n")
    start_client_process(installed)
    assert is_accepting_connections(installed)


def test_a_server_that_cannot_start_says_why(installed):
    with (installed.cluster.data / "postgresql.conf").open("a") as settings:
        settings.write("no_such_setting = 1\n")
    with pytest.raises(Error, match=r"did not start \(configuration file .* contains errors"):
        embedded.join(installed.home)


def test_data_of_another_version_is_left_alone(installed):
    (installed.cluster.data / "PG_VERSION").write_text("99\n")
    with pytest.raises(Error, match="needs PostgreSQL 99"):
        embedded.join(installed.home)


@pytest.mark.parametrize(
    "binaries", programs.list_bundled_directories(), ids=lambda path: path.parent.name
)
def test_the_extras_programs_serve_an_awkward_home_under_a_closed_directory(
    install, tmp_path, binaries
):
    tmp_path.chmod(0o700)
    installation = install('it\'s "é", $HOME ' + "long" * 30)
    (installation.cluster.directory / "draft" / "half-made").mkdir(parents=True)
    accounts = pwd.getpwall()

    start_client_process(installation, MUNIMENT_POSTGRES_BIN=str(binaries))

    assert fetch_value(installation, "SELECT lower('É')") == "é"
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
    assert pwd.getpwall() == accounts
    if sys.platform == "linux":
        assert Path(f"/proc/{server.read_pid(installation.cluster)}").stat().st_uid != 0


def test_the_extra_is_used_where_the_machine_has_no_postgresql(install, monkeypatch):
    monkeypatch.delenv("MUNIMENT_POSTGRES_BIN", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs, "_SEARCH_PATTERNS", ())
    assert programs.find_bin_directory(install().cluster) == programs.list_bundled_directories()[0]

    monkeypatch.setattr(programs, "list_bundled_directories", list)
    with pytest.raises(Error, match="'embedded' extra"):
        programs.find_bin_directory(install().cluster)
