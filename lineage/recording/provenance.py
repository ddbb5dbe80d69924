"""Validates provenance: the arguments that describe how a call's input was assembled."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from lineage.conf import get_setting
from lineage.exceptions import InvalidRequest
from lineage.formats import Json
from lineage.identifiers import validate_key
from lineage.models import Attempt, Prompt, Summary

_STRING_ARGUMENTS = ("provider", "assembly_revision", "prompt_version")
PROVENANCE_ARGUMENTS = (
    *_STRING_ARGUMENTS,
    "assembly_config",
    "pinned_facts",
    "retrieved",
    "context_window",
)
_ROW_ARGUMENTS = {"prompt": (Prompt, "register_prompt"), "summary": (Summary, "add_summary")}
_MAX_INTEGER = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Provenance:
    provider: str = ""
    assembly_revision: str = ""
    assembly_config: Json = None
    prompt_version: str = ""
    pinned_facts: Json = None
    retrieved: Sequence[int] | None = None
    context_window: int | None = None
    prompt_id: int | None = None
    summary_id: int | None = None

    # An application cannot pass the remaining fields.
    purpose: str = Attempt.Purpose.CONVERSATION
    idempotency_key: str = ""
    lease_until: datetime | None = None

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        """Validate an application's arguments, with defaults from the `PROVENANCE` setting."""
        values = get_setting("PROVENANCE") | {
            name: value for name, value in arguments.items() if value is not None
        }
        for name, value in values.items():
            if name not in PROVENANCE_ARGUMENTS and name not in _ROW_ARGUMENTS:
                names = ", ".join([*PROVENANCE_ARGUMENTS, *_ROW_ARGUMENTS])
                raise InvalidRequest(f"{name} is not provenance; use {names}.")
            if name in _STRING_ARGUMENTS and value != "":
                values[name] = validate_key(value, name)
        retrieved = values.get("retrieved", ())
        if not isinstance(retrieved, list | tuple) or not all(map(_is_positive_integer, retrieved)):
            raise InvalidRequest("retrieved must be a list of sequence numbers.")
        if not _is_positive_integer(values.get("context_window", 1)):
            raise InvalidRequest(
                f"context_window must be a positive number of tokens, at most {_MAX_INTEGER}."
            )
        for name, (model, function_name) in _ROW_ARGUMENTS.items():
            if (row := values.pop(name, None)) is None:
                continue
            if not isinstance(row, model) or row.pk is None:
                raise InvalidRequest(f"{name} must be what muniment.{function_name} returns.")
            values[f"{name}_id"] = row.pk
            if model is Prompt:
                values["prompt_version"] = str(row)
        return cls(**values)


def _is_positive_integer(value: object) -> bool:
    return type(value) is int and 0 < value <= _MAX_INTEGER
