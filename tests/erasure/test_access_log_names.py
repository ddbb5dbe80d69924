"""The access log outlives a subject, so no path may write their key to it as the actor's name."""

import pytest
from django.contrib.auth.models import User

import muniment
from archive.access_log import AccessTarget, log_bulk_access
from archive.models import Access
from lineage.models import Thread
from tests.erasure.scenarios import erase, record_conversation
from tests.staff import StaffClient, get_admin_url

pytestmark = pytest.mark.usefixtures("commits")


def list_entries():
    return list(Access.objects.order_by("id").values_list("by", "thread_id"))


def use_every_path(subject, by, **options):
    """Read, search, export and erase as `by`. Return the distinct names that were recorded."""
    [call] = record_conversation(subject, "chat", **options)
    muniment.evidence(call.id, by=by)
    muniment.history(thread="chat", subject=subject, by=by)
    target = AccessTarget.from_thread(Thread.objects.get())
    log_bulk_access("search", [target], by=by, purpose="audit")
    list(muniment.export(subject, by=by))
    receipt = erase(subject, by=by)
    assert Access.objects.count() == 5
    return {name for name, _ in list_entries()} | {receipt.requested_by, receipt.approved_by}


@pytest.mark.parametrize(
    ("subject", "by", "expected"),
    [
        ("ann", "ann", "the subject"),
        ("Ann", "aNN", "the subject"),
        ("Émile Zoé", "éMILE ZOÉ", "the subject"),
        ("οδυσσευς", "ΟΔΥΣΣΕΥΣ", "the subject"),
        ("STRASSE", "straße", "the subject"),
        ("straße", "STRASSE", "the subject"),
        ("STRAẞE", "straße", "the subject"),
        ("İpek", "İPEK", "the subject"),
        ("straße", "strase", "strase"),
        ("ann", "ANN@example.com", "the subject"),
        ("ann", "anna", "anna"),
        ("émile", "emile", "emile"),
    ],
)
def test_every_path_matches_a_name_against_the_key_and_labels(subject, by, expected):
    assert use_every_path(subject, by, subject_labels={"email": "ann@example.com"}) == {expected}


@pytest.mark.parametrize("field", ["pk", "email"])
@pytest.mark.parametrize(("is_staff", "expected"), [(False, "the subject"), (True, "login")])
def test_every_path_matches_the_id_and_email_of_a_customer_only(field, is_staff, expected):
    user = User.objects.create(username="login", email="a@example.com", is_staff=is_staff)

    assert use_every_path(getattr(user, field), user) == {expected}


@pytest.mark.parametrize(("is_staff", "expected"), [(True, "login"), (False, "the subject")])
def test_a_customers_id_in_a_label_identifies_them(is_staff, expected):
    user = User.objects.create(username="login", is_staff=is_staff)

    assert use_every_path("ann", user, subject_labels={"account": user.pk}) == {expected}


def test_a_console_search_that_finds_the_users_own_thread_does_not_name_them():
    record_conversation("ann", "chat")
    thread_id = Thread.objects.get().id
    client = StaffClient(User.objects.create_superuser("ann"))

    page = client.open(get_admin_url("muniment_search"), {"q": "Question 0"})
    erase("ann")

    assert "Question 0" in page.text
    assert list_entries() == [("the subject", None), ("the subject", thread_id), ("dpo", None)]


def test_entries_about_other_peoples_data_name_the_actor():
    for subject, org in [("ann", "north"), ("bob", "north"), ("carl", "south")]:
        record_conversation(subject, subject, org=org)
    own, other, foreign = Thread.objects.order_by("key")
    anonymous = Thread.objects.create(organization=own.organization, key="imported")
    north, south = AccessTarget(own.organization_id), AccessTarget(foreign.organization_id)

    for targets, expected in [
        ([north], ["ann"]),
        ([north, south, own], ["the subject", "ann", "the subject"]),
        ([north, own, other], ["ann", "the subject", "ann"]),
        ([north, own, anonymous], ["ann", "the subject", "ann"]),
    ]:
        start = Access.objects.count()
        targets = [AccessTarget.from_thread(t) if isinstance(t, Thread) else t for t in targets]
        log_bulk_access("search", targets, by="ann", purpose="audit")
        assert [name for name, _ in list_entries()[start:]] == expected
