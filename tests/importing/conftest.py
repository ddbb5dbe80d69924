import io
import json
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command

from lineage.models import Thread


@pytest.fixture
def run_import(commits, tmp_path):
    """Run `muniment import` on text, bytes, a list of records or a path, and return its report."""

    def run_command(content, *options, subject="customer-1"):
        path = content
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        if isinstance(content, str | bytes):
            path = tmp_path / "history"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        if subject:
            options = ("--subject", subject, *options)
        stdout, failure = io.StringIO(), None
        try:
            call_command("muniment", "import", str(path), "--json", *options, stdout=stdout)
        except CommandError as error:
            failure = str(error)
        report = {}
        with suppress(ValueError):
            report = json.loads(stdout.getvalue())
        return report | {"failure": failure}

    return run_command


@pytest.fixture
def get_messages():
    """Return a thread's messages as tuples of the named attributes."""

    def get_tuples(key=None, *names):
        thread = Thread.objects.get(key=key) if key else Thread.objects.get()
        names = names or ("role", "text")
        return [tuple(getattr(row, name) for name in names) for row in thread.messages.all()]

    return get_tuples
