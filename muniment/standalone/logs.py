"""The server's log. It has each exception's traceback but not its message, which may be data."""

import asyncio
import logging
import traceback
from typing import Any

from lineage.exceptions import Error


class RedactingFormatter(logging.Formatter):
    def formatException(self, exc_info: Any) -> str:
        chain: list[BaseException] = []
        error = exc_info[1]
        while error is not None and error not in chain:
            chain.append(error)
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return "\nwhich led to\n".join(map(_format_exception, reversed(chain)))


def _format_exception(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    name = f"{type(error).__module__}.{type(error).__qualname__}"
    return f"{frames}{name}: {error}" if isinstance(error, Error) else f"{frames}{name}"


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """A second Ctrl-C cancels the open requests, and uvicorn logs each as a failure."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def configure_logging() -> None:
    handler = logging.StreamHandler()
    log_format = "%(asctime)s %(levelname)s %(name)s: %(message)s"
    handler.setFormatter(RedactingFormatter(log_format, "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("muniment").setLevel(logging.INFO)
    logging.getLogger("django.request").setLevel(logging.ERROR)  # The access log has the rest.
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
