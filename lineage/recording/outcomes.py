"""Builds the outcome of a call from its response, stream or exception. Nothing here raises."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lineage.formats import (
    UNRECOGNISED_RESPONSE_ERROR,
    Format,
    Json,
    ParsedResponse,
    StreamAccumulator,
    mask_body_credentials,
)
from lineage.formats.credentials import mask_random_tokens, mask_secrets
from lineage.models import Status
from lineage.serialization import serialize, serialize_received

logger = logging.getLogger("muniment")

MAX_ERROR_LENGTH = 2_000
MAX_ERROR_RESPONSE_LENGTH = 16_000
"""An error response may echo the entire request, so a longer one is truncated."""
MAX_UNREADABLE_RESPONSE_LENGTH = 2**20
"""An unrecognised response may still contain a reply, so its limit is much higher."""

_UNREADABLE_CAUSE = "Unreadable response"
# Matched by name, since these come from HTTP clients and SDKs that need not be installed.
_CONNECTION_ERROR_NAMES = frozenset(
    {"APIConnectionError", "ConnectionError", "SSLError", "TransportError"}
)


@dataclass(frozen=True, slots=True)
class Outcome:
    status: str
    parsed_response: ParsedResponse = field(default_factory=ParsedResponse)
    response: str = ""
    """The serialized response, or empty if none arrived."""
    error: str = ""
    cause: str = ""
    """The kind of error, without external text. The fingerprint tier stores it as the error."""

    @classmethod
    def from_response(cls, response: Any, format: Format, secrets: Sequence[str] = ()) -> Self:
        """Build it from an SDK object, plain JSON, or the text of a body that is not JSON."""
        try:
            serialized = serialize_received(response)
            plain = json.loads(serialized)
        except TypeError, ValueError, RecursionError:
            cause = f"The response, a {type(response).__name__}, cannot be written as JSON"
            logger.error("%s. For a stream, use `call.stream` or `call.astream`.", cause)
            return cls(Status.ERROR, error=cause, cause=cause)
        masked, echoed_secrets = mask_body_credentials(plain)
        parsed = format.parse_response(plain)
        outcome = cls(
            Status.OK, parsed, serialize_received(masked) if echoed_secrets else serialized
        )
        if parsed.error:
            is_unrecognised = parsed.error == UNRECOGNISED_RESPONSE_ERROR
            cause = _UNREADABLE_CAUSE if is_unrecognised else "Error response"
            return outcome.with_error(Status.ERROR, cause, parsed.error, secrets)
        if parsed.is_pending:
            return outcome.with_error(Status.INCOMPLETE, "The provider had not finished")
        return outcome

    @classmethod
    def from_stream(
        cls,
        stream: StreamAccumulator,
        format: Format,
        secrets: Sequence[str] = (),
        exception: BaseException | None = None,
    ) -> Self:
        """Build it from the events that arrived, and the `exception` that ended the stream."""
        outcome = cls.from_response(stream.build_response(), format, secrets)
        if outcome.status == Status.ERROR or stream.has_ended:
            return outcome
        if stream.is_complete and not isinstance(exception, Exception):
            return outcome
        return outcome.with_interruption(exception, secrets)

    def with_interruption(
        self, exception: BaseException | None, secrets: Sequence[str] = ()
    ) -> Self:
        """Return a copy for a response that stopped midway, because of `exception` if given."""
        if exception is None or isinstance(exception, GeneratorExit):
            return self.with_error(Status.INCOMPLETE, "The response stopped early", secrets=secrets)
        outcome = self.with_exception(exception, secrets)
        type_names = {base.__name__ for base in type(exception).__mro__}
        if outcome.status == Status.ERROR and type_names & _CONNECTION_ERROR_NAMES:
            return replace(outcome, status=Status.INCOMPLETE)
        return outcome

    def with_error(
        self, status: str, cause: str, detail: str = "", secrets: Sequence[str] = ()
    ) -> Self:
        """Return a copy with a failure, such as `(Status.ERROR, "HTTP 429")`, masking `secrets`."""
        detail = _mask_and_truncate(detail, secrets, MAX_ERROR_LENGTH)
        error = f"{cause}: {detail}"[:MAX_ERROR_LENGTH] if detail else cause
        limit = MAX_ERROR_RESPONSE_LENGTH
        is_unrecognised = self.parsed_response.error == UNRECOGNISED_RESPONSE_ERROR
        if is_unrecognised and not cause.startswith("HTTP"):
            limit = MAX_UNREADABLE_RESPONSE_LENGTH
        response = _sanitize_response(
            self.response, secrets, limit, has_replies=bool(self.parsed_response.replies)
        )
        return replace(self, status=status, response=response, error=error, cause=cause)

    def with_exception(self, exception: BaseException, secrets: Sequence[str] = ()) -> Self:
        """Return a copy whose status and error come from `exception`."""
        exception_type = type(exception)
        if not isinstance(exception, Exception):
            status = Status.INCOMPLETE  # Cancelled, interrupted, or closed by the consumer.
        elif any("Timeout" in base.__name__ for base in exception_type.__mro__):
            status = Status.TIMEOUT
        else:
            status = Status.ERROR
        detail = mask_random_tokens(_mask_and_truncate(str(exception), secrets, MAX_ERROR_LENGTH))
        return self.with_error(status, exception_type.__name__, detail, secrets)


NO_RESPONSE = Outcome(Status.INCOMPLETE)


def _mask_and_truncate(text: str, secrets: Sequence[str], length: int) -> str:
    """Mask before truncating to `length`, so that no prefix of a secret remains."""
    return mask_secrets(text[: 2 * length], secrets)[:length]


def _sanitize_response(
    response: str, secrets: Sequence[str], limit: int, *, has_replies: bool
) -> str:
    """Mask credentials in a failed response, and truncate it. Replies are never altered."""
    if not response:
        return ""
    if not has_replies and len(response) > limit:
        # Serializing it again escapes it again, which at most doubles it.
        return serialize(_mask_and_truncate(response, secrets, limit // 4) + "…")

    def mask_error_strings(value: Json, in_error: bool) -> Json:
        if isinstance(value, dict):
            return {
                key: mask_error_strings(inner, in_error or key == "error")
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [mask_error_strings(inner, in_error) for inner in value]
        if isinstance(value, str) and in_error:
            return _mask_and_truncate(value, secrets, limit)
        return value

    try:
        return serialize_received(mask_error_strings(json.loads(response), not has_replies))
    except RecursionError:
        return serialize(_mask_and_truncate(response, secrets, MAX_ERROR_LENGTH) + "…")
