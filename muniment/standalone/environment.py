"""Parses the `MUNIMENT_*` environment variables, without side effects."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import dj_database_url

from lineage.exceptions import Error
from muniment.standalone.embedded.cluster import Cluster


def get_home() -> Path:
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.environ.get("MUNIMENT_HOME") or f"{data_home}/muniment").expanduser().resolve()


def is_embedded() -> bool:
    return not os.environ.get("MUNIMENT_DATABASE_URL")


def get_database_settings() -> dict[str, Any]:
    url = Cluster(get_home()).url if is_embedded() else os.environ["MUNIMENT_DATABASE_URL"]
    try:
        config: dict[str, Any] = {**dj_database_url.parse(url)}
    except ValueError:
        config = {}  # The parser's error message could quote the password.
    if config.get("ENGINE") != "django.db.backends.postgresql" or not config["NAME"]:
        raise Error("MUNIMENT_DATABASE_URL must look like postgresql://user:password@host/name.")
    options = {"connect_timeout": 5, **config.get("OPTIONS", {})}
    # libpq also takes these in the query string, where Django does not look for them.
    for part in ("host", "port", "user", "password"):
        config[part.upper()] = options.pop(part, config[part.upper()])
    return {
        **config,
        "CONN_HEALTH_CHECKS": True,
        "DISABLE_SERVER_SIDE_CURSORS": True,
        "OPTIONS": options,
    }


def get_archive_storage() -> dict[str, Any]:
    return _parse_storage("MUNIMENT_ARCHIVE_URL", default=str(get_home() / "archive"))


def get_checkpoint_storage() -> dict[str, Any] | None:
    name = "MUNIMENT_CHECKPOINT_URL"
    return _parse_storage(name) if os.environ.get(name) else None


def get_signing_key_path() -> Path:
    configured_path = os.environ.get("MUNIMENT_SIGNING_KEY_FILE")
    return (
        Path(configured_path).expanduser().absolute()
        if configured_path
        else get_home() / "signing-key"
    )


def _parse_storage(variable: str, default: str = "") -> dict[str, Any]:
    location = os.environ.get(variable) or default
    if "://" not in location:
        path = Path(location).expanduser().resolve()
        return {"BACKEND": "archive.stores.DiskStorage", "OPTIONS": {"location": str(path)}}
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    if not location.startswith("s3://") or not bucket or "@" in bucket or ":" in bucket:
        raise Error(f"{variable} must be a path, or look like s3://bucket/prefix.")
    return {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {"bucket_name": bucket, "location": prefix.strip("/")},
    }


def get_tier() -> str:
    name = os.environ.get("MUNIMENT_TIER") or "full"
    if name not in ("full", "lean", "fingerprint"):
        raise Error(f"MUNIMENT_TIER must be full, lean or fingerprint, not {name!r}.")
    return name


def get_upstreams() -> dict[str, str]:
    origins: dict[str, str] = {}
    for entry in filter(str.strip, os.environ.get("MUNIMENT_UPSTREAMS", "").split(",")):
        name, _, origin = (part.strip() for part in entry.partition("="))
        if not name or "/" in name or name in origins or not _parse_http_url(origin):
            raise Error(
                "MUNIMENT_UPSTREAMS must look like openai=https://api.openai.com,other=https://…, "
                "with each name used once."
            )
        origins[name] = origin.rstrip("/")
    return origins


def get_public_url() -> SplitResult | None:
    """Return the server's public URL, or None if it is reached only on loopback."""
    if not (text := os.environ.get("MUNIMENT_PUBLIC_URL")):
        return None
    url = _parse_http_url(text)
    if url is None or url.path.strip("/"):
        raise Error("MUNIMENT_PUBLIC_URL must look like https://muniment.example.com.")
    return url


def get_secret_key() -> str:
    """Return the secret key, or "" before the first start has generated one."""
    if key := os.environ.get("MUNIMENT_SECRET_KEY"):
        return key
    try:
        return (get_home() / "secret-key").read_text().strip()
    except OSError:
        return ""


def _parse_http_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        is_plain = (
            url.hostname and url.port != 0 and not (url.username or url.query or url.fragment)
        )
    except ValueError:
        return None
    return url if is_plain and url.scheme in ("http", "https") else None
