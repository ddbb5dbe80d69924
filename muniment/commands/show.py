import json
from argparse import ArgumentParser
from typing import Any

from archive.evidence import Evidence, evidence
from archive.models import Access
from lineage.exceptions import Unavailable
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE, parse_call_id
from lineage.models import Attempt
from muniment.commands._base import (
    Subcommand,
    add_json_argument,
    add_org_argument,
    add_purpose_argument,
    get_actor,
)


class Command(Subcommand):
    help = "Show exactly what a model was sent, and what it answered."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("call", help="the call's id")
        add_purpose_argument(parser, Access.Purpose.SUPPORT)
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, *, call: str, purpose: str, org: str | None, **options: Any) -> None:
        call_id = parse_call_id(call)
        if org and not Attempt.objects.filter(id=call_id, organization__slug=org).exists():
            raise Unavailable(CALL_NOT_FOUND_MESSAGE)
        call_evidence = evidence(call_id, by=get_actor(options), purpose=purpose)
        data = _serialize_evidence(call_evidence)
        self.write_result(data, _format_evidence(data))
        if call_evidence.basis is None and call_evidence.attempt.snapshot_id:
            raise Unavailable(f"There is no proven input. {call_evidence.problems[-1]}")


def _serialize_evidence(call: Evidence) -> dict[str, Any]:
    attempt, usage = call.attempt, call.usage
    return {
        "id": call.id,
        "thread": attempt.thread.key,
        "time": attempt.created_at,
        "status": call.status,
        "error": call.error,
        "model": attempt.model,
        "model_reported": attempt.model_reported,
        "basis": call.basis,
        "problems": call.problems,
        "fingerprint": call.fingerprint,
        "digest": call.digest,
        "usage": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "request": call.request if call.basis else None,
        "response": call.response,
    }


def _format_evidence(data: dict[str, Any]) -> str:
    token_counts = [
        f"{count} {name.replace('_', ' ')}"
        for name, count in data["usage"].items()
        if count is not None
    ]
    rows = {
        "Call": data["id"],
        "Thread": data["thread"],
        "Time": f"{data['time']:%Y-%m-%d %H:%M:%S %Z}",
        "Status": data["status"],
        "Error": data["error"],
        "Model": data["model"],
        "Reported as": data["model_reported"],
        "Input": f"{data['basis']}, and matches its digest" if data["basis"] else "not available",
        "Note": " ".join(data["problems"]),
        "Fingerprint": data["fingerprint"],
        "Digest": data["digest"],
        "Usage": ", ".join(token_counts) or "unknown",
    }
    sections = ["\n".join(f"{label:<12} {value}" for label, value in rows.items() if value)]
    sections += [
        f"{name.title()}\n{json.dumps(data[name], indent=2, ensure_ascii=False)}"
        for name in ("request", "response")
        if data[name] is not None
    ]
    return "\n\n".join(sections)
