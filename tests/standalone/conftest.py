"""Runs Muniment as its users do: in processes of its own, on a home of its own."""

import os
import shutil
import subprocess
import sys

import pytest

from muniment.standalone import embedded
from muniment.standalone.embedded import locks
from muniment.standalone.embedded.cluster import SUPERVISOR_LOCK, Cluster
from tests.polling import wait_until

# Without cached bytecode, each process would spend most of its time compiling Django.
NOT_INHERITED = ("MUNIMENT_", "DJANGO_", "PYTHONDONTWRITEBYTECODE")


class Installation:
    def __init__(self, home):
        self.home = home
        self.cluster = Cluster(home)
        self.processes = []
        self.program, self.directory = sys.executable, None
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "MUNIMENT_POSTGRES_BIN" or not name.startswith(NOT_INHERITED)
        } | {"MUNIMENT_HOME": str(home)}

    def start(self, *arguments, **env):
        process = subprocess.Popen(
            [self.program, *map(str, arguments)],
            cwd=self.directory,
            env=self.env | env,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.processes.append(process)
        return process

    def run_python(self, *arguments, **env):
        process = self.start(*arguments, **env)
        output, errors = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def run_script(self, source, **env):
        result = self.run_python("-c", source, **env)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def run_command(self, *arguments, **env):
        return self.run_python("-m", "muniment", *arguments, **env)

    def close(self):
        for process in self.processes:
            if process.returncode is None:
                process.kill()
                process.communicate()
        if self.cluster.get_lock_path(SUPERVISOR_LOCK).exists():
            wait_until(lambda: locks.is_free(self.cluster.get_lock_path(SUPERVISOR_LOCK)))
        shutil.rmtree(self.cluster.directory, ignore_errors=True)


@pytest.fixture
def install(tmp_path):
    """A function that creates an installation whose home does not exist yet."""
    installations = []

    def create_installation(name="home"):
        installations.append(Installation(tmp_path / name))
        return installations[-1]

    yield create_installation
    for installation in installations:
        installation.close()


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    original = Installation(tmp_path_factory.mktemp("original") / "home")
    result = original.run_command("migrate")
    assert result.returncode == 0, result.stderr
    yield original.home
    original.close()


@pytest.fixture
def installed(install, migrated_home):
    """An installation that has been started before, and is stopped."""
    installation = install()
    shutil.copytree(migrated_home, installation.home)
    return installation


@pytest.fixture
def running(installed):
    """The same with its database kept running, which spares each command a start and a stop."""
    embedded.join(installed.home)
    yield installed
    embedded.leave(installed.home)
