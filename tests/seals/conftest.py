import pytest
from django.core.management import call_command

from archive.seals import signing


@pytest.fixture
def key_file(settings, tmp_path):
    settings.MUNIMENT = {**settings.MUNIMENT, "SIGNING_KEY_FILE": tmp_path / "signing-key"}
    return tmp_path / "signing-key"


@pytest.fixture
def key(commits, key_file):
    """The public half of a new signing key, with a database that really commits."""
    return signing.rotate_signing_key().signing_key.public_key


@pytest.fixture
def run_command(capsys):
    """A function that runs `muniment ...` and returns its stdout."""

    def run_command(*arguments):
        capsys.readouterr()
        call_command("muniment", *map(str, arguments))
        return capsys.readouterr().out

    return run_command
