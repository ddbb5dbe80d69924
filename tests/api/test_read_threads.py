import pytest

from archive.models import Access
from lineage.formats import get_format
from lineage.identifiers import ThreadIdentifier
from lineage.models import Hiding, Subject, Thread
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from muniment.calls import Call
from tests.api.clients import HELLO, format_problem
from tests.chat import build_request, build_user_message


def test_pages_neither_skip_nor_repeat_while_threads_are_added(api_client):
    for number in range(5):
        api_client.record(thread=f"old-{number}")
    listed_keys, cursor = [], ""
    while cursor is not None:
        page = api_client.get("threads", limit=2, cursor=cursor).json()
        listed_keys += [thread["key"] for thread in page["items"]]
        cursor = page["next"]
        api_client.record(thread=f"new-{len(listed_keys)}")
    assert listed_keys == [f"old-{number}" for number in (4, 3, 2, 1, 0)]


def test_threads_are_found_by_subject_or_key(api_client):
    api_client.record(thread="a", subject="ann", labels={"order": "7"})
    api_client.record(thread="b", subject="bob")
    (listed,) = api_client.get("threads", subject="ann").json()["items"]
    assert (listed["key"], listed["labels"]) == ("a", {"order": "7"})
    assert api_client.get(f"threads/{listed['id']}").json() == listed
    assert [thread["subject"] for thread in api_client.get("threads", key="b").json()["items"]] == [
        "bob"
    ]


def test_messages_and_calls_come_in_order_with_their_links(api_client):
    call = api_client.record_and_settle(
        build_request(build_user_message("One"), build_user_message("Two")), "Three"
    )
    Hiding.objects.create(thread_id=call["thread_id"], seq=1)
    path = f"threads/{call['thread_id']}"
    first = api_client.get(f"{path}/messages", limit=2).json()
    second = api_client.get(f"{path}/messages", cursor=first["next"]).json()
    assert [(m["text"], m["hidden"], m["call_id"]) for m in first["items"] + second["items"]] == [
        ("One", True, None),
        ("Two", False, None),
        ("Three", False, call["id"]),
    ]
    assert api_client.get(f"{path}/calls").json() == {"next": None, "items": [call]}


@pytest.mark.parametrize(
    "query", [{"subjct": "ann"}, {"subject": ""}, {"cursor": "1"}, {"limit": 0}, {"key": "\0"}]
)
def test_an_invalid_query_is_refused(api_client, query):
    api_client.record()
    assert format_problem(api_client.get("threads", **query)).startswith("422")


def test_each_read_is_logged_under_the_key(api_client):
    call = api_client.record_and_settle()
    api_client.get(f"calls/{call['id']}", purpose="dispute")
    api_client.get(f"threads/{call['thread_id']}/messages")
    api_client.get("threads", subject="customer-1")
    entries = Access.objects.order_by("id").values_list("by", "action", "purpose", "subject_id")
    by, subject = f"key {api_client.key.start}", Subject.objects.get().id
    assert list(entries) == [
        (by, "read", "dispute", subject),
        (by, "read", "application", subject),
        (by, "search", "application", subject),
    ]


@pytest.mark.parametrize("model", [Subject, Thread])
@pytest.mark.parametrize(("flag", "status"), [("restricted", 403), ("erasing", 404)])
def test_restricted_and_erasing_data_is_not_served(api_client, model, flag, status):
    call = api_client.record_and_settle()
    model.objects.update(**{flag: True})
    thread, evidence = f"threads/{call['thread_id']}", f"calls/{call['id']}"
    for path in (thread, f"{thread}/messages", f"{thread}/calls", evidence, f"{evidence}/request"):
        assert api_client.get(path).status_code == status, path
    assert api_client.get("threads").json()["items"] == []


@pytest.mark.parametrize("model", [Subject, Thread])
def test_a_call_that_is_being_erased_is_neither_settled_nor_amended(api_client, model):
    path = f"calls/{api_client.record().json()['id']}"
    model.objects.update(erasing=True)
    amendment = {"source": "billing", "facts": {"cost": 1}}
    assert api_client.post(f"{path}/settle", {"failure": "error"}).status_code == 404
    assert api_client.post(f"{path}/amendments", amendment).status_code == 404


@pytest.mark.parametrize(("flag", "status"), [("restricted", 403), ("erasing", 404)])
def test_a_side_thread_is_covered_by_its_parents_flag(api_client, flag, status):
    parent_id = api_client.record().json()["thread_id"]
    parent = Thread.objects.get(id=parent_id)
    identifier = ThreadIdentifier("side", "customer-1", "acme", parent_id=parent.id)
    request = Request.from_mapping(HELLO, get_format("openai.chat"))
    call = Call(PendingCall(request, identifier, Provenance()))
    call.begin()
    paths = [f"threads/{call.recorded.thread.id}", f"calls/{call.id}"]
    assert [api_client.get(path).status_code for path in paths] == [200, 200]
    Thread.objects.filter(id=parent_id).update(**{flag: True})
    assert [api_client.get(path).status_code for path in paths] == [status, status]
