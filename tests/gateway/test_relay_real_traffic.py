"""The official SDKs get the same results from recorded exchanges with the gateway as without it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import muniment
from lineage.formats import FORMATS
from lineage.models import Attempt
from tests.capture import exchanges
from tests.capture.sdks import build_client, send_request
from tests.provider import Reply

pytestmark = pytest.mark.filterwarnings("ignore:The model .* is deprecated")

NODE_DIRECTORY = Path(__file__).with_name("node")


def assert_exchanges_recorded(recorded_exchanges, provider):
    """Each exchange was sent twice: directly to the provider, and then through the gateway."""
    calls = Attempt.objects.order_by("created_at")
    direct, relayed = provider.received[::2], provider.received[1::2]
    for exchange, call, direct_request, sent in zip(
        recorded_exchanges, calls, direct, relayed, strict=True
    ):
        assert (sent.path, sent.body) == (direct_request.path, direct_request.body)
        exchanges.assert_matches_exchange(muniment.evidence(call.id), exchange, sent.json)


def test_the_python_sdks_get_the_same_results(gateway, provider, json_lines):
    recorded_exchanges = json_lines("exchanges.jsonl")
    clients = {api: (build_client(provider, api), gateway.create_client(api)) for api in FORMATS}
    for exchange in recorded_exchanges:
        api, request = exchange["api"], exchange["request"]
        provider.respond = Reply.from_exchange(exchange)
        direct_client, client = clients[api]
        client = client.with_options(default_headers={"Muniment-Thread": exchange["conversation"]})
        direct, relayed = (
            send_request(direct_client, api, request),
            send_request(client, api, request),
        )
        # Anthropic's errors quote the path that was requested.
        assert repr(relayed).replace("/gateway/acme", "") == repr(direct)
    assert_exchanges_recorded(recorded_exchanges, provider)


def test_the_node_sdk_gets_the_same_results(gateway, provider, json_lines):
    if not (
        os.environ.get("CI")
        or (shutil.which("node") and (NODE_DIRECTORY / "node_modules").exists())
    ):
        pytest.skip(f"needs Node.js, and `npm ci` in {NODE_DIRECTORY}")
    recorded_exchanges = [
        exchange for exchange in json_lines("exchanges.jsonl") if "openai" in exchange["api"]
    ]
    calls = []
    for exchange in recorded_exchanges:
        headers = gateway.headers | {"Muniment-Thread": exchange["conversation"]}
        headers["Muniment-Subject"] = "Zoë"
        for url in (provider.url, gateway.url):
            provider.enqueue(Reply.from_exchange(exchange))
            calls.append({**exchange, "baseURL": f"{url}/v1", "headers": headers})
    process = subprocess.run(
        ["node", NODE_DIRECTORY / "send.js"], input=json.dumps(calls).encode(), capture_output=True
    )
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    assert results[::2] == results[1::2]
    assert_exchanges_recorded(recorded_exchanges, provider)
    assert set(Attempt.objects.values_list("thread__subject__key", flat=True)) == {"Zoë"}
