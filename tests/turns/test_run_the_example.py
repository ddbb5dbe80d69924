"""examples/helpdesk, run as its README says, on a database of its own."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.conftest import (
    CHROMIUM_ARGS,
    chromium,  # noqa: F401
)
from tests.provider import Provider, build_text_reply

MANAGE = [sys.executable, Path(__file__).parents[2] / "examples" / "helpdesk" / "manage.py"]


def build_database_url(name):
    server = urlsplit(os.environ["MUNIMENT_DATABASE_URL"])
    return server._replace(path=f"/{name}").geturl()


@pytest.fixture(scope="module")
def example_test_run(tmp_path_factory):
    """The result of the example's own tests, and an environment for their migrated database."""
    name, data_directory = f"helpdesk_{uuid4().hex}", tmp_path_factory.mktemp("helpdesk")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HELPDESK_")}
    environment |= {
        "HELPDESK_DATA": str(data_directory),
        "HELPDESK_DATABASE_URL": build_database_url(name),
    }
    command = [*MANAGE, "test", "tickets", "--keepdb"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    yield run, environment | {"HELPDESK_DATABASE_URL": build_database_url(f"test_{name}")}
    with psycopg.connect(os.environ["MUNIMENT_DATABASE_URL"], autocommit=True) as server:
        server.execute(f"DROP DATABASE IF EXISTS test_{name} WITH (FORCE)")


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def helpdesk(example_test_run, provider):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    command = [*MANAGE, "runserver", "--noreload", str(address[1])]
    environment = example_test_run[1] | {"HELPDESK_MODEL_URL": f"{provider.url}/v1"}
    with subprocess.Popen(command, env=environment) as server:
        try:
            while not is_listening(address):
                assert server.poll() is None, "the server stopped"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}"
        finally:
            server.terminate()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_its_own_tests_pass(example_test_run):
    assert example_test_run[0].returncode == 0, example_test_run[0].stderr
    assert "Ran 0 tests" not in example_test_run[0].stderr


def test_two_tabs_race_and_neither_loses_its_text(chromium, helpdesk, provider):  # noqa: F811
    finish_event = threading.Event()

    def build_delayed_reply(received):
        reply = build_text_reply(received, "Let me look.")
        reply.chunks.insert(2, lambda: finish_event.wait(60))
        return reply

    provider.enqueue(build_delayed_reply)
    texts = ["Where is <b>order 7</b>?", "And my refund?"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_ARGS
        ).new_context()
        tabs = [browser.new_page(), browser.new_page()]
        tabs[0].goto(helpdesk)
        tabs[0].get_by_role("button", name="Refund").click()
        tabs[0].wait_for_url("**/tickets/*/")
        tabs[1].goto(tabs[0].url)
        for tab, text in zip(tabs, texts, strict=True):
            tab.get_by_label("Your message").fill(text)
        submit_time = time.time() * 1000 + 300
        for tab in tabs:
            tab.evaluate(
                "at => setTimeout(() => composer.requestSubmit(), at - Date.now())", submit_time
            )
        for tab in tabs:
            tab.locator("#notice:not(:empty), .assistant:not(:empty)").wait_for()

        loser_index = [bool(tab.get_by_role("alert").inner_text()) for tab in tabs].index(True)
        loser, winner = tabs[loser_index], tabs[1 - loser_index]
        expect(winner.locator("#messages p")).to_have_text([texts[1 - loser_index], "Let me"])
        expect(loser.get_by_role("alert")).to_contain_text("Another tab")
        expect(loser.get_by_label("Your message")).to_have_value(texts[loser_index])

        finish_event.set()
        expect(winner.get_by_role("button", name="Send")).to_be_enabled(timeout=30_000)
        loser.get_by_role("button", name="Send").click()
        expected = [texts[1 - loser_index], "Let me look.", texts[loser_index], "Hello there."]
        expect(loser.locator("#messages p")).to_have_text(expected, timeout=30_000)
        expect(loser.get_by_label("Your message")).to_have_value("")

    assert len(provider.received) == 2
    assert [
        message["content"] for message in provider.received[1].json["messages"][-3:]
    ] == expected[:3]
