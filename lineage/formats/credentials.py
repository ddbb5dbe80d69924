"""Masks credentials in request and response bodies, and in error text.

A body may hold credentials that the provider uses on the application's behalf. No model receives
them, and they are the only part of a request that is not recorded. Providers and HTTP clients also
quote credentials in error messages.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from lineage.formats.base import Json

MASK = "[redacted]"
MIN_SECRET_LENGTH = 8

_SECRET_PATTERN = re.compile(
    r"""
    \b(?:sk|pk|rk|gsk|xai|hf|pplx|ghp|mnm)[-_][\w*.-]{6,}[\w*]
    | \b(?:AIza|AKIA|ASIA)[\w-]{12,}
    | \beyJ[\w-]{8,}\.[\w.-]+
    | (?P<scheme>\b(?:Bearer|Basic)\ )[\w.~+/=-]{8,}
    | (?P<query>[?&][\w-]{0,30}(?:key|token|secret|password|sig|signature|credential)=)[^\s&"'\\]+
    | (?P<named>(?i:api[-_\ ]?key|authorization|secret|password|[-_]token)["']?\ ?[:=]\ ?b?["']?)
      (?!Bearer\ |Basic\ )[^\s"',;&\\]{8,}
    | (?P<user>://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)
    """,
    re.VERBOSE,
)
_PUBLIC_FIELD_PREFIXES = (
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "api-version",
    "connection",
    "content-",
    "host",
    "user-agent",
    "x-stainless-",
)
_RANDOM_TOKEN_PATTERN = re.compile(r"\b(?=[A-Za-z]*\d)[A-Za-z0-9]{24,}\b")


WILDCARD = "*"
CREDENTIAL_PATHS = (
    ("api_key",),
    ("tools", WILDCARD, "authorization"),
    ("tools", WILDCARD, "headers", WILDCARD),
    ("tools", WILDCARD, "server_url"),
    ("tools", WILDCARD, "container", "network_policy", "domain_secrets", WILDCARD, "value"),
    ("tools", WILDCARD, "environment", "network_policy", "domain_secrets", WILDCARD, "value"),
    ("mcp_servers", WILDCARD, "authorization_token"),
    ("mcp_servers", WILDCARD, "url"),
    *(
        ("data_sources", WILDCARD, "parameters", *owner, "authentication", key)
        for owner in ((), ("embedding_dependency",))
        for key in ("access_token", "api_key", "connection_string", "encoded_api_key", "key")
    ),
)
_TOP_LEVEL_KEYS = frozenset(pattern[0] for pattern in CREDENTIAL_PATHS)
_URL_SECRET_PATTERN = re.compile(
    r"(://(?=[^/@]*@)|[?&][\w.-]{0,40}(?:auth|key|password|secret|sig|token)[\w.-]{0,40}=)([^&#@]+)",
    re.IGNORECASE,
)

JsonPath = tuple[str | int, ...]


def collect_secret_values(fields: Iterable[tuple[str, str]]) -> list[str]:
    """Return the potentially secret values among a request's headers or query parameters."""
    return [value for name, value in fields if not name.lower().startswith(_PUBLIC_FIELD_PREFIXES)]


def mask_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask each word of `secrets` in `text`, and anything that matches a credential pattern."""
    for secret in secrets:
        for word in secret.split():
            if len(word) >= MIN_SECRET_LENGTH:
                text = text.replace(word, MASK)
    return _SECRET_PATTERN.sub(
        lambda match: (match[match.lastindex] if match.lastindex else "") + MASK, text
    )


def mask_random_tokens(text: str) -> str:
    """Mask long alphanumeric tokens, since an exception may quote a key of any provider."""
    return _RANDOM_TOKEN_PATTERN.sub(MASK, text)


def mask_body_credentials(body: Json) -> tuple[Json, list[str]]:
    """Return the body with `CREDENTIAL_PATHS` masked, and the secrets that were there."""
    secrets: list[str] = []
    if not isinstance(body, Mapping) or _TOP_LEVEL_KEYS.isdisjoint(body):
        return body, secrets
    for pattern in CREDENTIAL_PATHS:
        for path, value in list(_find_strings(body, pattern)):
            is_url = pattern[-1].endswith("url")
            masked = _URL_SECRET_PATTERN.sub(rf"\1{MASK}", value) if is_url else MASK
            if masked != value:
                secrets += _find_url_secrets(value) if is_url else [value]
                body = _replace_at_path(body, path, masked)
    return body, secrets


def _find_url_secrets(url: str) -> list[str]:
    return [secret for _, secret in _URL_SECRET_PATTERN.findall(url)]


def _find_strings(
    value: Json, pattern: tuple[str, ...], path: JsonPath = ()
) -> Iterator[tuple[JsonPath, str]]:
    """Yield the path and value of each non-empty string whose path matches `pattern`."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_unset=True)
    if not pattern:
        if value and isinstance(value, str):
            yield path, value
    elif isinstance(value, Mapping):
        for key in value if pattern[0] == WILDCARD else value.keys() & {pattern[0]}:
            yield from _find_strings(value[key], pattern[1:], (*path, key))
    elif isinstance(value, list | tuple) and pattern[0] == WILDCARD:
        for index, element in enumerate(value):
            yield from _find_strings(element, pattern[1:], (*path, index))


def _replace_at_path(value: Json, path: JsonPath, text: str) -> Json:
    """Return `value` with `text` at `path`.

    The containers along `path` are copied, because the caller still has to send the original.
    """
    if not path:
        return text
    if hasattr(value, "model_dump"):
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    copy: Json = dict(value) if isinstance(value, Mapping) else list(value)
    copy[path[0]] = _replace_at_path(copy[path[0]], path[1:], text)
    return copy
