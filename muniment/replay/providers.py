"""Replay providers from the settings, with their HTTP clients, rate limits and retry delays."""

import os
import random
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from queue import SimpleQueue
from urllib.parse import urlsplit

import httpx2
from django.utils.http import parse_http_date

from lineage.conf import get_setting
from lineage.exceptions import InvalidRequest
from lineage.formats import FORMATS, Format

CONNECT_TIMEOUT_SECONDS = 10
INITIAL_BACKOFF_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Provider:
    """A destination for replays. The fields after `name` are the keys of `REPLAY_PROVIDERS`."""

    name: str
    url: str
    key: str = field(default="", repr=False)
    apis: tuple[str, ...] = ()
    requests_per_minute: float | None = None
    timeout: float = 600

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def build_url(self, format: Format) -> str:
        """Return the endpoint's URL. `url` is an origin, or an SDK's base URL with its version."""
        has_version = re.search(r"/v\d", urlsplit(self.url).path)
        path = format.endpoint.removeprefix("/v1") if has_version else format.endpoint
        return self.url.rstrip("/") + path

    def build_headers(self, format: Format) -> dict[str, str]:
        return {"Content-Type": "application/json", **format.build_auth_headers(self.key or "none")}


def get_provider_names() -> list[str]:
    return sorted({*get_setting("REPLAY_PROVIDERS"), *get_setting("UPSTREAMS")})


def get_provider(name: str | None) -> Provider:
    """Return a provider from the settings. `name` may be None if there is only one.

    Only the settings can supply a URL or a key, so that no user can send content elsewhere.
    """
    names = get_provider_names()
    if not names:
        raise InvalidRequest(
            "No provider is configured. Add one to MUNIMENT_UPSTREAMS or REPLAY_PROVIDERS."
        )
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        raise InvalidRequest(f"Choose a provider from {', '.join(names)}.")
    native_apis = [format.name for format in FORMATS.values() if format.default_provider == name]
    defaults = {
        "url": get_setting("UPSTREAMS").get(name, ""),
        "key": os.environ.get(re.sub(r"\W", "_", name).upper() + "_API_KEY", ""),
        "apis": native_apis or FORMATS,
    }
    options = defaults | get_setting("REPLAY_PROVIDERS").get(name, {})
    try:
        provider = Provider(
            name, **options | {"apis": tuple(options["apis"]), "key": options["key"].strip()}
        )
    except TypeError, AttributeError:
        allowed = ", ".join(option.name for option in fields(Provider)[1:])
        raise InvalidRequest(
            f"REPLAY_PROVIDERS[{name!r}] has an unknown key or a value of the wrong type. "
            f"Its keys are {allowed}."
        ) from None
    if urlsplit(provider.url).scheme not in ("http", "https") or not provider.host:
        raise InvalidRequest(f"The `url` of provider {name} must start with https:// or http://.")
    return provider


class HttpClientPool:
    """One HTTP client for each concurrent request, so `size` bounds the concurrency."""

    def __init__(self, size: int, timeout_seconds: float) -> None:
        ssl_context = httpx2.create_ssl_context()
        timeout = httpx2.Timeout(timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS)
        self._clients = [httpx2.Client(verify=ssl_context, timeout=timeout) for _ in range(size)]
        self._idle_clients: SimpleQueue[httpx2.Client] = SimpleQueue()
        for client in self._clients:
            self._idle_clients.put(client)

    @contextmanager
    def acquire(self) -> Iterator[httpx2.Client]:
        client = self._idle_clients.get()
        try:
            yield client
        finally:
            self._idle_clients.put(client)

    def close(self) -> None:
        for client in self._clients:
            client.close()


class RateLimiter:
    """Spaces the requests of all of a run's workers. Setting `stopped` wakes every waiter."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self.stopped = threading.Event()
        self._interval_seconds = 60 / requests_per_minute if requests_per_minute else 0
        self._next_request_at = 0.0
        self._lock = threading.Lock()

    def wait(self) -> bool:
        """Block until the caller may send. Return False if `stopped` is set first."""
        while not self.stopped.is_set():
            with self._lock:
                now = time.monotonic()
                if (delay := self._next_request_at - now) <= 0:
                    self._next_request_at = now + self._interval_seconds
                    return True
            self.stopped.wait(delay)
        return False

    def pause(self, seconds: float) -> None:
        """Delay all workers by `seconds`: rate limits apply per API key."""
        with self._lock:
            self._next_request_at = max(self._next_request_at, time.monotonic() + seconds)


def compute_retry_delay(headers: Mapping[str, str], attempt_count: int) -> float:
    """Return the seconds that `Retry-After` asks for, or else an exponential backoff."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parse_http_date(headers["retry-after"]) - time.time())
    return INITIAL_BACKOFF_SECONDS * 2.0 ** (attempt_count - 1) * random.uniform(1, 1.25)
