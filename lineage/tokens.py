"""Token estimates and context windows. They are needed before every call, so use no network."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

# Slow to import, so only a process that calls a model pays for it.
lazy from genai_prices.data_snapshot import get_snapshot

from lineage.conf import get_setting
from lineage.formats import Part
from lineage.models import Attempt

BYTES_PER_TOKEN = 4
TOKENS_PER_ATTACHMENT = 1500
"""About the most that one image or page costs, whatever its size in bytes."""

_BASE64_PATTERN = re.compile(rb"[A-Za-z0-9+/]{64}")
_BASE64_PROBE_INTERVAL = 1024
_SAMPLE_COUNT = 64
_SAMPLE_BYTES = 128


@dataclass(frozen=True, slots=True)
class Headroom:
    """How much of its model's context window a call's input took."""

    tokens: int | None
    """The size of the input."""
    window: int | None
    estimated: bool
    """True until the provider or an amendment has reported a count."""

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        """Build it with one query, or none if `attempt` comes from `with_usage()`."""
        input_tokens = attempt.get_usage().input_tokens
        if input_tokens is None:
            return cls(attempt.estimated_tokens, attempt.context_window, estimated=True)
        return cls(input_tokens, attempt.context_window, estimated=False)

    @property
    def utilisation(self) -> float | None:
        return self.tokens / self.window if self.tokens is not None and self.window else None


def get_context_window(model: str) -> int | None:
    """Return the window from the `CONTEXT_WINDOWS` setting, else the published one, else None."""
    window: int | None = get_setting("CONTEXT_WINDOWS").get(model)
    return window or _find_published_window(model)


def estimate_body_tokens(body: bytes, parts: Iterable[Part]) -> int:
    """Estimate the tokens of a serialized request from samples of `body`.

    `parts` yields the parts of its messages, and is consumed only if a sample looks like base64.
    """
    step = max(_SAMPLE_BYTES, len(body) // _SAMPLE_COUNT)
    sample = b"".join([body[start : start + _SAMPLE_BYTES] for start in range(0, len(body), step)])
    excess = _estimate_escape_excess(sample) * len(body) / len(sample)
    tokens = len(body) / BYTES_PER_TOKEN - excess
    offsets = range(0, len(body), _BASE64_PROBE_INTERVAL)
    if any(_BASE64_PATTERN.match(body, offset) for offset in offsets):
        tokens += _estimate_attachment_adjustment(parts)
    return max(1, round(tokens))


def estimate_json_tokens(serialized: str, parts: Iterable[Part] = ()) -> int:
    """Estimate the tokens of serialized JSON. For a message, pass its `parts` too."""
    tokens = len(serialized) / BYTES_PER_TOKEN - _estimate_escape_excess(serialized.encode())
    return max(1, round(tokens + _estimate_attachment_adjustment(parts)))


def _estimate_escape_excess(serialized: bytes) -> float:
    """Return how many tokens a byte count overstates for Unicode escapes.

    An escape is six bytes, but half a token in an alphabet and one in Chinese or Japanese.
    """
    escape_count = serialized.count(rb"\u")
    return escape_count and escape_count / 2 + serialized.count(rb"\u0") / 2


def _estimate_attachment_adjustment(parts: Iterable[Part]) -> float:
    """Return the tokens of the attachments, minus what their bytes were counted as."""
    return sum(
        TOKENS_PER_ATTACHMENT - len(part.data or "") / BYTES_PER_TOKEN
        for part in parts
        if part.kind in ("image", "file") and not part.text
    )


@lru_cache(maxsize=1024)
def _find_published_window(model: str) -> int | None:
    name = model.rpartition("/")[2]
    try:
        _, model_info = get_snapshot().find_provider_model(name, None, None, None)
    except LookupError:
        return None
    return model_info.context_window
