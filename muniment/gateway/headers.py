"""Parses the `Muniment-*` headers, and filters the headers that pass through the gateway."""

from collections.abc import Iterable
from typing import Any

from lineage.exceptions import InvalidRequest
from lineage.identifiers import ThreadIdentifier
from lineage.recording.provenance import Provenance

Headers = list[tuple[bytes, bytes]]

MUNIMENT_PREFIX = b"muniment-"
CALL_ID_HEADER = b"muniment-call"
REQUIRED_HEADERS = ("Muniment-Key", "Muniment-Thread", "Muniment-Subject")
PROVENANCE_HEADERS = {
    "Muniment-Assembly-Revision": "assembly_revision",
    "Muniment-Context-Window": "context_window",
    "Muniment-Prompt-Version": "prompt_version",
}

_HOP_BY_HOP_HEADERS = {
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
# The console shares the gateway's origin, so cookies are dropped in both directions.
_DROPPED_REQUEST_HEADERS = _HOP_BY_HOP_HEADERS | {
    b"accept-encoding",
    b"content-length",
    b"cookie",
    b"expect",
    b"forwarded",
    b"host",
    b"x-real-ip",
}
_DROPPED_RESPONSE_HEADERS = _HOP_BY_HOP_HEADERS | {
    b"alt-svc",
    b"date",
    b"set-cookie",
    b"strict-transport-security",
}


def parse_muniment_headers(headers: Headers) -> dict[str, str]:
    """Return the `Muniment-*` headers by title-cased name. Refuse an unknown or repeated one."""
    values: dict[str, str] = {}
    for raw_name, raw_value in headers:
        if raw_name.startswith(MUNIMENT_PREFIX):
            name = raw_name.decode("latin-1").title()
            if name in values:
                raise InvalidRequest(f"The {name:.60} header is sent twice.")
            if name not in REQUIRED_HEADERS and name not in PROVENANCE_HEADERS:
                choices = ", ".join([*REQUIRED_HEADERS, *PROVENANCE_HEADERS])
                raise InvalidRequest(f"There is no {name:.60} header; expected one of {choices}.")
            values[name] = _decode_value(raw_value).strip()
    return values


def build_identifier(muniment_headers: dict[str, str], org: str) -> ThreadIdentifier:
    for name in REQUIRED_HEADERS:
        if not muniment_headers.get(name):
            raise InvalidRequest(f"A model call requires the {name} header.")
    thread, subject = muniment_headers["Muniment-Thread"], muniment_headers["Muniment-Subject"]
    return ThreadIdentifier.from_keys(thread, subject, org)


def build_provenance(muniment_headers: dict[str, str], provider: str) -> Provenance:
    values: dict[str, Any] = {
        field: muniment_headers.get(name) for name, field in PROVENANCE_HEADERS.items()
    }
    if (window := values["context_window"]) and window.isdecimal() and len(window) < 12:
        values["context_window"] = int(window)
    return Provenance.from_arguments(provider=provider, **values)


def filter_request_headers(headers: Headers, *, allow_gzip: bool) -> Headers:
    """Return the headers to send upstream, with an encoding that gateway and client both decode."""
    accepted = dict(headers).get(b"accept-encoding", b"").replace(b" ", b"").split(b",")
    encoding = b"gzip" if allow_gzip and b"gzip" in accepted else b"identity"
    return [*_drop_headers(headers, _DROPPED_REQUEST_HEADERS), (b"accept-encoding", encoding)]


def filter_response_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the upstream's headers that the client receives."""
    lowercased = [(name.lower(), value) for name, value in headers]
    return _drop_headers(lowercased, _DROPPED_RESPONSE_HEADERS)


def _drop_headers(headers: Headers, names: set[bytes]) -> Headers:
    """Drop `names`, the headers that `Connection` lists, `Muniment-*` and `X-Forwarded-*`."""
    listed = dict(headers).get(b"connection", b"").lower().replace(b" ", b"").split(b",")
    prefixes = (MUNIMENT_PREFIX, b"x-forwarded-")
    return [
        (name, value)
        for name, value in headers
        if not (name in names or name in listed or name.startswith(prefixes))
    ]


def _decode_value(value: bytes) -> str:
    """Decode UTF-8, which most languages send, or JavaScript's Latin-1, to the same key."""
    try:
        return value.decode()
    except UnicodeError:
        return value.decode("latin-1")
