"""Runs the application under uvicorn until a signal arrives, and then lets open streams finish."""

import gc
import resource
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from archive import maintenance
from lineage.exceptions import Error
from muniment.standalone import asgi

BACKLOG = 2048
MAX_OPEN_FILES = 10_240


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].rstrip(".")
        raise Error(f"Cannot listen on {host}, port {port}: {cause}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(listener: socket.socket, behind_proxy: bool) -> None:
    _raise_open_file_limit()
    config = uvicorn.Config(
        asgi.build_application(),
        interface="asgi3",
        lifespan="off",
        ws="none",
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=behind_proxy,
        timeout_keep_alive=75,  # Longer than proxies and SDKs keep an idle connection.
    )
    _freeze_loaded_objects()
    # uvicorn raises the signal again when it has finished, which must not skip our clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _run_upkeep_thread():
        uvicorn.Server(config).run([listener])


@contextmanager
def _run_upkeep_thread() -> Iterator[None]:
    stop_event = threading.Event()
    thread = threading.Thread(
        target=maintenance.run_forever, args=[stop_event], name="upkeep", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(5)  # An interrupted step is resumed on the next start.


def _freeze_loaded_objects() -> None:
    """Exempt loaded modules from garbage collection, where walking them would stall requests."""
    gc.collect()
    gc.freeze()


def _raise_open_file_limit() -> None:
    """Each gateway stream needs two descriptors, and the usual limit is 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
