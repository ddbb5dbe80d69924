import json

import pytest

import muniment
from lineage.models import Message
from tests.chat import build_request, record_exchange


@pytest.mark.parametrize("name", ["support.jsonl", "agent.jsonl", "multilingual.jsonl"])
def test_every_request_is_reconstructed_and_each_message_is_stored_once(
    commits, text_tier, json_lines, name
):
    basis = {"full": "archived", "lean": "rebuilt"}[text_tier]
    requests, message_count = {}, 0
    for number, conversation in enumerate(json_lines(name)):
        messages = conversation["messages"]
        extra = {"tools": conversation["tools"]} if "tools" in conversation else {}
        turns = [i for i, message in enumerate(messages) if i and message["role"] == "assistant"]
        for turn in turns:
            request = build_request(*messages[:turn], **extra)
            requests[record_exchange(request, messages[turn], thread=f"t{number}").id] = request
        system_count = next(i for i, message in enumerate(messages) if message["role"] != "system")
        message_count += turns[-1] + 1 - system_count if turns else 0

    assert Message.objects.count() == message_count
    for call_id, request in requests.items():
        evidence = muniment.evidence(call_id)
        assert (evidence.basis, evidence.status) == (basis, "ok")
        assert json.dumps(evidence.request) == json.dumps(request)
