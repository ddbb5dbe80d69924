import asyncio
import json
import logging
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psycopg
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.test import RequestFactory

from muniment.standalone import asgi, logs
from muniment.standalone.embedded import server
from tests.polling import wait_until


class ServerProcess:
    def __init__(self, installation, *arguments, **env):
        self.process = installation.start("-m", "muniment", "serve", "--port=0", *arguments, **env)
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.process.stderr.read()
        self.url = self.greeting.split()[-1]
        self.browser = httpx2.Client(base_url=self.url, trust_env=False, timeout=60)

    def log_in(self, password):
        self.browser.get("/admin/login/")
        token = self.browser.cookies["muniment_csrf"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": token}
        return self.browser.post("/admin/login/", data=form)

    def stop(self):
        self.browser.close()
        self.process.terminate()
        output = self.process.stdout.read() + self.process.stderr.read()
        self.process.communicate()
        assert self.process.returncode == 0, output
        return output


def test_the_first_login_opens_the_console(installed):
    served = ServerProcess(installed)
    password = (installed.home / "first-password").read_text().strip()
    assert served.url.startswith("http://127.0.0.1:")
    assert served.browser.get("/").headers["location"] == "/admin/"
    assert served.browser.get("/static/admin/css/base.css").status_code == 200
    assert served.browser.get("/", headers={"host": "rebound.example"}).status_code == 400
    assert "nothing at this address" in served.browser.get("/missing?q=my+diagnosis").text

    assert served.log_in(password).status_code == 302
    console = served.browser.get("/admin/", follow_redirects=True)
    assert (console.status_code, "login" in console.url.path) == (200, False)
    assert "default-src 'self';" in console.headers["content-security-policy"]
    assert "unsafe" not in console.headers["content-security-policy"]

    served.browser.cookies.clear()
    assert [served.log_in("guess").status_code for _ in range(5)] == [200] * 4 + [429]
    assert served.log_in(password).status_code == 429

    log = served.stop()
    assert "GET /missing 404" in log
    assert "diagnosis" not in log
    assert password not in log
    assert not server.is_running(installed.cluster)


@contextmanager
def interrupt_during_request(served):
    """Send SIGINT while a request lacks its two body bytes, and yield that request's socket."""
    address = (served.browser.base_url.host, served.browser.base_url.port)

    def is_refusing_connections():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    with socket.create_connection(address) as slow:
        slow.sendall(b"GET /admin/login/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
        served.browser.get("/")
        served.process.send_signal(signal.SIGINT)
        wait_until(is_refusing_connections)
        yield slow


def test_a_request_under_way_finishes_after_the_signal(installed):
    served = ServerProcess(installed)
    with interrupt_during_request(served) as slow:
        slow.sendall(b"{}")
        assert slow.recv(15) == b"HTTP/1.1 200 OK"
    assert served.process.wait() == 0


def test_a_second_signal_stops_it_without_a_traceback(installed):
    served = ServerProcess(installed)
    with interrupt_during_request(served):
        served.process.send_signal(signal.SIGINT)
        _, log = served.process.communicate(timeout=60)
    assert served.process.returncode == 0
    assert "ERROR" not in log


def test_it_carries_on_when_its_connections_have_been_dropped(running):
    served = ServerProcess(running)
    key = {"Muniment-Key": running.run_command("key", "--scope", "read").stdout.strip()}

    def list_threads(_=None):
        return served.browser.get("/api/v1/threads", headers=key).status_code

    with ThreadPoolExecutor(30) as executor:
        assert set(executor.map(list_threads, range(90))) == {200}
    with psycopg.connect(running.cluster.url) as connection:
        dropped = connection.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        assert 2 < dropped.rowcount <= 20
    assert list_threads() == 200
    served.stop()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on the PATH")
def test_the_manuals_first_call_works_as_written(running):
    served = ServerProcess(running)
    example = Path("docs/api.md").read_text().partition("```sh")[2].partition("```")[0]
    example = example.replace("http://127.0.0.1:8000/", served.url)
    path = f"{Path(sys.executable).parent}:{running.env['PATH']}"
    output = subprocess.check_output(["sh", "-ec", example], env=running.env | {"PATH": path})
    evidence = json.loads(output.partition(b"}")[2])
    assert (evidence["status"], evidence["basis"]) == ("ok", "archived")
    served.stop()


def test_a_port_in_use_is_one_sentence(running):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = running.run_command("serve", "--port", port)
    assert result.stderr == f"Cannot listen on 127.0.0.1, port {port}: Address already in use.\n"


def test_the_production_set_up_passes_djangos_deployment_checks(running):
    check = ("manage.py", "check", "--deploy", "--fail-level=WARNING")
    result = running.run_python(*check, MUNIMENT_PUBLIC_URL="https://muniment.example")
    assert result.returncode == 0, result.stderr


def test_the_api_handler_sets_every_private_attribute_that_django_does():
    stock_handler, api_handler = ASGIHandler(), asgi.MiddlewareFreeHandler()
    assert vars(api_handler).keys() == vars(stock_handler).keys()
    response = asyncio.run(api_handler.get_response_async(RequestFactory().get("/api/v1/health")))
    assert response.status_code == 200
    assert "X-Frame-Options" not in response


@pytest.mark.parametrize("headers", [[], [(b"content-length", b"1000")]])
def test_an_oversized_body_is_not_read_to_its_end(settings, headers):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 25
    events = []

    async def receive_forever():
        return {"type": "http.request", "body": b"x" * 10, "more_body": True}

    async def read_all(scope, receive, send):
        while not events or events[-1]["more_body"]:
            events.append(await receive())
            assert len(events) < 10

    asyncio.run(asgi.limit_body_size(read_all)({"headers": headers}, receive_forever, None))
    assert len(events) == (1 if headers else 3)


def test_a_logged_exception_has_its_traceback_but_not_its_message():
    content = "my diagnosis"
    with pytest.raises(ValueError, match=content) as caught:
        int(content)
    details = (caught.type, caught.value, caught.tb)
    line = logs.RedactingFormatter().format(
        logging.makeLogRecord({"msg": "Failed", "exc_info": details})
    )
    assert "int(content)" in line
    assert "ValueError" in line
    assert content not in line
