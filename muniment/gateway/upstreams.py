"""Sends requests to the upstreams. Only the `UPSTREAMS` setting can name a destination."""

import asyncio
from functools import cache
from ssl import SSLContext
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx2

from lineage.conf import get_setting
from lineage.exceptions import Error, InvalidRequest

# The client's own timeout is the effective one: its disconnect cancels the upstream request.
TIMEOUTS = httpx2.Timeout(3600, connect=10).as_dict()
LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=50, keepalive_expiry=30)

# By event loop, then by origin.
_transports: dict[asyncio.AbstractEventLoop, dict[str, httpx2.AsyncHTTPTransport]] = {}


class UnknownUpstream(Error):
    """The `UPSTREAMS` setting has no such name."""


def build_url(upstream: str, path: str, query: str) -> httpx2.URL:
    """Return the URL of `path`, which is percent-encoded and starts with a slash, at `upstream`."""
    base_url = get_setting("UPSTREAMS").get(upstream)
    if base_url is None:
        raise UnknownUpstream(
            f"There is no upstream {upstream!r:.60}. The gateway's URL is /gateway/NAME/, with a"
            " name from MUNIMENT_UPSTREAMS or the UPSTREAMS setting."
        )
    decoded_path = unquote(path)
    # An upstream might resolve these to a path outside its prefix, or to an unrecorded model call.
    if {".", ".."} & set(decoded_path.split("/")) or set(decoded_path) & set("\\;#?"):
        raise InvalidRequest("The path contains a dot segment or a reserved character.")
    try:
        return httpx2.URL(base_url.rstrip("/") + path + (f"?{query}" if query else ""))
    except httpx2.InvalidURL:
        raise InvalidRequest("The path or query is not valid in a URL.") from None


async def send_request(request: httpx2.Request) -> httpx2.Response:
    """Send through a transport, which unlike a client follows no redirect and stores no cookie."""
    transports = _transports.setdefault(asyncio.get_running_loop(), {})
    scheme, host = request.url.scheme, request.url.host
    if (origin := f"{scheme}://{host}") not in transports:
        proxies = {} if proxy_bypass(host) else getproxies()
        transports[origin] = httpx2.AsyncHTTPTransport(
            verify=_get_ssl_context(),
            limits=LIMITS,
            proxy=proxies.get(scheme) or proxies.get("all"),
        )
    request.extensions["timeout"] = dict(TIMEOUTS)
    response = await transports[origin].handle_async_request(request)
    response.request = request
    return response


async def close_connections() -> None:
    """Close the running event loop's connections."""
    for transport in _transports.pop(asyncio.get_running_loop(), {}).values():
        await transport.aclose()


@cache
def _get_ssl_context() -> SSLContext:
    return httpx2.create_ssl_context()
