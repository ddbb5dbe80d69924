"""No credential is stored, whether it is in a header, the URL, the body or an error."""

import gzip

import pytest

import muniment
from muniment import wrap
from tests.capture.sdks import build_client, build_request, get_single_evidence, send_request
from tests.provider import Reply
from tests.sql import dump_all_rows

SECRET = "plain-words-nobody-would-guess"


def assert_secret_not_stored(archive_dir, caplog):
    files = [path for path in archive_dir.glob("payloads/**/*") if path.is_file()]
    objects = [gzip.decompress(path.read_bytes()) for path in files]
    assert objects
    assert SECRET.encode() not in b"".join(objects)
    assert SECRET not in dump_all_rows() + caplog.text


@pytest.mark.parametrize(
    ("api", "options"),
    [
        ("anthropic.messages", {"api_key": SECRET}),
        ("openai.chat", {"api_key": SECRET}),
        ("openai.chat", {"default_headers": {"X-Portkey": SECRET}}),
        ("openai.responses", {"default_query": {"k": SECRET}}),
    ],
)
def test_a_key_that_the_provider_quotes_is_masked(
    chat, provider, api, options, archive_dir, caplog
):
    provider.respond = Reply.from_json({"error": {"message": f"Is {SECRET} yours?"}}, status=401)
    send_request(wrap(build_client(provider, api, **options)), api, build_request(api))
    assert get_single_evidence(chat).error == "HTTP 401: Is [redacted] yours?"
    assert_secret_not_stored(archive_dir, caplog)


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("openai.responses", {"tools": [{"type": "mcp", "authorization": SECRET}]}),
        ("openai.responses", {"tools": [{"type": "mcp", "headers": {"X-Key": SECRET}}]}),
        ("openai.responses", {"tools": [{"server_url": f"https://a.test/?v=2&apiKey={SECRET}"}]}),
        ("anthropic.messages", {"mcp_servers": [{"authorization_token": SECRET}]}),
        ("anthropic.messages", {"mcp_servers": [{"url": f"https://me:{SECRET}@a.test/"}]}),
        ("openai.chat", {"data_sources": [{"parameters": {"authentication": {"key": SECRET}}}]}),
    ],
)
def test_a_credential_in_the_body_is_sent_but_not_stored(
    chat, provider, api, fields, archive_dir, caplog
):
    request = build_request(api, **fields)
    echo = {"output": [], "content": [], "choices": [{"message": {}}], **fields}
    provider.respond = Reply.from_json(echo)
    send_request(wrap(build_client(provider, api)), api, request)
    with muniment.record(request, thread="t", subject="s", api=api) as call:
        call.settle(echo)

    assert SECRET in str(call.request)
    assert muniment.evidence(call.id).matches(request)
    sent_body = provider.received[0].body.decode()
    assert SECRET in sent_body
    assert get_single_evidence(chat).body.decode() == sent_body.replace("me:", "").replace(
        SECRET, "[redacted]"
    )
    assert_secret_not_stored(archive_dir, caplog)
