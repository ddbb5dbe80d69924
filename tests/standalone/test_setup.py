import stat

import pytest

from lineage.exceptions import Error
from muniment.standalone import environment

COUNT_USERS = """
import muniment
muniment.setup()
muniment.setup()
from django.conf import settings
from django.contrib.auth.models import User
print(User.objects.count(), settings.SECRET_KEY)
"""


def test_processes_that_start_at_once_share_one_database_and_one_key(install):
    installation = install()
    processes = [installation.start("-c", COUNT_USERS) for _ in range(3)]
    results = {process.communicate() for process in processes}
    key = installation.home / "secret-key"
    assert results == {(f"0 {key.read_text()}", "")}
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert stat.S_IMODE(installation.home.stat().st_mode) == 0o700


def test_it_works_in_an_event_loop_and_leaves_the_program_as_it_was(installed):
    source = """
import asyncio, logging, sys, time, muniment
logging.basicConfig(level=logging.CRITICAL)
handlers = logging.root.handlers[:]

async def main():
    muniment.setup()
    from django.contrib.auth.models import User
    print(await User.objects.acount(), time.strftime("%Z"), logging.root.handlers == handlers)
    print("migrated" if "lineage.migrations.0001_initial" in sys.modules else "current")

asyncio.run(main())
"""
    assert installed.run_script(source, TZ="JST-9").split() == ["0", "JST", "True", "current"]


def test_importing_the_settings_writes_nothing(install):
    installation = install()
    installation.run_script("import muniment.standalone.settings")
    assert not installation.home.exists()


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        (
            "MUNIMENT_DATABASE_URL",
            "mysql://me:hunter2@127.0.0.1/x",
            environment.get_database_settings,
        ),
        (
            "MUNIMENT_DATABASE_URL",
            "postgres://me:hunter2/x@127.0.0.1/x",
            environment.get_database_settings,
        ),
        (
            "MUNIMENT_DATABASE_URL",
            "postgres://me:hunter2@127.0.0.1",
            environment.get_database_settings,
        ),
        ("MUNIMENT_ARCHIVE_URL", "gs://bucket", environment.get_archive_storage),
        ("MUNIMENT_ARCHIVE_URL", "s3://me:hunter2@bucket", environment.get_archive_storage),
        ("MUNIMENT_TIER", "most", environment.get_tier),
        ("MUNIMENT_UPSTREAMS", "http://127.0.0.1", environment.get_upstreams),
        ("MUNIMENT_UPSTREAMS", "a=127.0.0.1", environment.get_upstreams),
        ("MUNIMENT_UPSTREAMS", "a=http://127.0.0.1,a=http://localhost", environment.get_upstreams),
        ("MUNIMENT_PUBLIC_URL", "muniment.example", environment.get_public_url),
    ],
)
def test_a_bad_variable_is_named_and_its_password_is_not(monkeypatch, name, value, read):
    monkeypatch.setenv(name, value)
    with pytest.raises(Error, match=name) as error:
        read()
    assert "hunter2" not in str(error.value)


def test_variables_as_people_write_them(monkeypatch):
    monkeypatch.setenv("MUNIMENT_ARCHIVE_URL", "s3://records/eu/muniment/")
    monkeypatch.setenv("MUNIMENT_UPSTREAMS", "a = http://127.0.0.1:81/, b=http://localhost/v1,")
    monkeypatch.setenv("MUNIMENT_DATABASE_URL", "postgresql://me:@/name?host=/run/pg&port=5433")
    assert environment.get_archive_storage()["OPTIONS"] == {
        "bucket_name": "records",
        "location": "eu/muniment",
    }
    assert environment.get_upstreams() == {"a": "http://127.0.0.1:81", "b": "http://localhost/v1"}
    database = environment.get_database_settings()
    assert (database["HOST"], str(database["PORT"])) == ("/run/pg", "5433")
