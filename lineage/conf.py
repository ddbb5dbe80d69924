"""The `MUNIMENT` setting and its defaults."""

from typing import Any

from django.conf import settings

DEFAULTS: dict[str, Any] = {
    "CONTEXT_WINDOWS": {},
    "HASH_KEYS": [],
    "LOCK_TIMEOUT": 5,
    "POOL_SIZE": 10,
    "PROVENANCE": {},
    "REPLAY_PROVIDERS": {},
    "SIGNING_KEY_FILE": None,
    "TIER": "full",
    "UPSTREAMS": {},
}


def get_setting(name: str) -> Any:
    return getattr(settings, "MUNIMENT", {}).get(name, DEFAULTS[name])
