import io
import json

import pytest
from django.core.management import CommandError, call_command

from muniment.replay import providers
from tests.provider import KEY, Provider


@pytest.fixture
def provider(commits, settings, monkeypatch):
    """The only provider in the settings, named `local`."""
    monkeypatch.setattr(providers, "INITIAL_BACKOFF_SECONDS", 0.001)
    with Provider() as provider:
        configured = {"local": {"url": provider.url, "key": KEY}}
        settings.MUNIMENT = {**settings.MUNIMENT, "REPLAY_PROVIDERS": configured, "UPSTREAMS": {}}
        yield provider


@pytest.fixture
def replay(provider):
    """Run `muniment replay`, and return its report."""

    def run_command(*options):
        output, failure = io.StringIO(), None
        try:
            call_command("muniment", "replay", "--json", *map(str, options), stdout=output)
        except CommandError as error:
            failure = str(error)
        return json.loads(output.getvalue() or "{}") | {"failure": failure}

    return run_command
