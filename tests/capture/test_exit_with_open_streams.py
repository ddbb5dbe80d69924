"""A process with a wrapped client settles its open streams at exit, and prints no error."""

import subprocess
import sys

import pytest
from django.db import connection

from lineage.models import Attempt

SCRIPT = """
import sys
import django, openai
from django.conf import settings
import muniment

settings.DATABASES["default"]["NAME"], base_url = sys.argv[1:]
django.setup()
client = muniment.wrap(openai.OpenAI(base_url=base_url, api_key="made-up"))
request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
with muniment.conversation(thread="t", subject="s"):
    client.chat.completions.create(**request)
    unread_stream = client.chat.completions.create(**request, stream=True)
"""


@pytest.mark.parametrize(
    "prelude", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"]
)
def test_open_streams_are_settled_and_stderr_is_empty(commits, provider, prelude):
    arguments = [connection.settings_dict["NAME"], f"{provider.url}/v1"]
    process = subprocess.run(
        [sys.executable, "-c", prelude + SCRIPT, *arguments],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (process.stderr, process.returncode) == ("", 0)
    assert [attempt.status for attempt in Attempt.objects.all()] == ["ok", "incomplete"]
