import pytest

from archive.seals import signing
from lineage.models import Subject
from muniment.models.grants import AUDITORS, COMPLIANCE, SUPPORT
from tests.chat import build_request, build_user_message, record_exchange
from tests.compliance import tenants
from tests.provider import KEY, Provider, build_text_reply
from tests.staff import create_staff_client


@pytest.fixture
def subject(commits):
    """customer-1, with one call in each of ticket-1 and ticket-2."""
    for thread in ("ticket-1", "ticket-2"):
        labels = {"email": "ada@example.com"}
        record_exchange(
            build_request(build_user_message("Where is my refund?")),
            thread=thread,
            subject_labels=labels,
        )
    return Subject.objects.get()


@pytest.fixture
def north(commits, settings, tmp_path):
    """An organization with a row for every page."""
    with Provider() as provider:
        provider.respond = lambda request: build_text_reply(request, f"Now {request.json['user']}")
        settings.MUNIMENT = {
            **settings.MUNIMENT,
            "REPLAY_PROVIDERS": {"local": {"url": provider.url, "key": KEY}},
            "UPSTREAMS": {},
            "SIGNING_KEY_FILE": tmp_path / "signing-key",
        }
        signing.rotate_signing_key()
        yield tenants.populate_organization("north")


@pytest.fixture
def thread(subject):
    return subject.threads.get(key="ticket-1")


@pytest.fixture
def officer(subject):
    return create_staff_client(COMPLIANCE, name="officer")


@pytest.fixture
def support(subject):
    return create_staff_client(SUPPORT, name="agent")


@pytest.fixture
def auditor(subject):
    return create_staff_client(AUDITORS, name="auditor")
