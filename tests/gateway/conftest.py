import asyncio
import socket
import threading
import time
from contextlib import contextmanager

import httpx2
import pytest
import uvicorn
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler

from lineage.formats import get_format
from muniment import keys
from muniment.gateway import upstreams
from muniment.standalone import asgi
from tests.capture.sdks import build_client
from tests.provider import Provider


class Gateway:
    def __init__(self, origin, provider, stop):
        self.url = f"{origin}/gateway/acme"
        self.provider = provider
        self.stop = stop
        self.key, secret = keys.create_key(by="tests", org="shop")
        self.headers = {"Muniment-Key": secret, "Muniment-Thread": "t", "Muniment-Subject": "s"}

    def create_client(self, api, asynchronous=False, headers=(), **options):
        base_url = self.url + ("/v1" if get_format(api).default_provider == "openai" else "")
        options |= {"base_url": base_url, "default_headers": self.headers | dict(headers)}
        return build_client(self.provider, api, asynchronous, **options)

    def post(self, path="/v1/chat/completions", headers=(), **options):
        merged_headers = {k: v for k, v in (self.headers | dict(headers)).items() if v is not None}
        return httpx2.post(self.url + path, headers=merged_headers, **options)


@contextmanager
def serve_with_uvicorn(application):
    server = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_config=None))

    async def run_server(listener):
        await server.serve([listener])
        await upstreams.close_connections()

    def stop_server():
        server.should_exit = True

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        thread = threading.Thread(target=asyncio.run, args=[run_server(listener)])
        thread.start()
        while not server.started:
            time.sleep(0.005)
        yield listener.getsockname()[1], stop_server
        stop_server()
        thread.join()


@contextmanager
def serve_with_wsgi():
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(WSGIHandler())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port, server.shutdown
        server.shutdown()


SERVERS = {
    "serve": lambda: serve_with_uvicorn(asgi.build_application()),
    "host asgi": lambda: serve_with_uvicorn(ASGIHandler()),
    "host wsgi": serve_with_wsgi,
}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def gateway(request, commits, settings, provider):
    """The gateway as `muniment serve` runs it, unless the test names another of the `SERVERS`."""
    settings.MUNIMENT = {**settings.MUNIMENT, "UPSTREAMS": {"acme": provider.url}}
    with SERVERS[getattr(request, "param", "serve")]() as (port, stop):
        yield Gateway(f"http://127.0.0.1:{port}", provider, stop)
