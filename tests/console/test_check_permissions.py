"""`user.has_perm` answers from the roles granted in the row's organization."""

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, Group
from django.utils.functional import SimpleLazyObject

import muniment
from lineage.models import Attempt, Message, Organization, Subject, Thread
from muniment.models.grants import COMPLIANCE, SUPPORT, Grant
from tests.chat import build_request, build_user_message, record_exchange
from tests.console.pages import THREAD_LIST_URL, get_main_text
from tests.staff import StaffClient, create_staff_user

SUPPORT_PERMISSIONS = {"muniment.browse", "muniment.read_content", "muniment.ask_for_hold"}


@pytest.fixture(autouse=True)
def calls(commits):
    for org in ("default", "other"):
        record_exchange(build_request(build_user_message("Hi")), org=org)


def get_rows(slug):
    thread = Thread.objects.get(organization__slug=slug)
    hold = muniment.hold(thread=thread, reason="Litigation.", by="officer")
    return [
        thread.organization,
        thread.subject,
        thread,
        thread.attempts.get(),
        *thread.messages.all(),
        hold,
    ]


def test_a_role_counts_for_every_row_of_its_organization_only():
    user = create_staff_user(SUPPORT)
    for row in get_rows("default"):
        assert user.get_all_permissions(row) == SUPPORT_PERMISSIONS
        assert user.has_perm("muniment.browse", row)
        assert async_to_sync(user.ahas_perm)("muniment.browse", row)
        assert not user.has_perm("muniment.erase", row)
    for row in [*get_rows("other"), None, user, "default"]:
        assert user.get_all_permissions(row) == set()


def test_a_hosts_row_belongs_to_the_organization_of_its_thread(host_models):
    user = create_staff_user(SUPPORT)
    for thread in Thread.objects.all():
        note = host_models.Note.objects.create(thread=thread)
        assert user.has_perm("muniment.browse", note) == (thread.organization.slug == "default")


def test_a_hosts_row_is_as_readable_as_its_thread(host_models):
    user = create_staff_user(SUPPORT)
    thread = Thread.objects.get(organization__slug="default")
    note = host_models.Note.objects.create(thread=thread)
    assert user.has_perm("muniment.read_content", note)
    Subject.objects.update(restricted=True)
    assert not user.has_perm("muniment.read_content", note)
    assert user.has_perm("muniment.browse", note)


def test_a_lazy_object_is_checked_as_the_row_that_it_wraps():
    user = create_staff_user(SUPPORT)
    thread = Thread.objects.get(organization__slug="default")
    assert not user.has_perm("auth.change_user", SimpleLazyObject(lambda: user))
    assert user.has_perm("muniment.read_content", SimpleLazyObject(lambda: thread))


def test_restricted_and_erasing_rows_are_not_readable():
    support, officer = create_staff_user(SUPPORT), create_staff_user(COMPLIANCE)
    rows = [
        Subject.objects.get(organization__slug="default"),
        Thread.objects.get(organization__slug="default"),
        Attempt.objects.get(organization__slug="default"),
        Message.objects.filter(thread__organization__slug="default").first(),
    ]
    for flag, officer_can_read in [("restricted", True), ("erasing", False)]:
        Subject.objects.update(**{flag: True})
        for row in rows:
            assert support.has_perm("muniment.browse", row)
            assert not support.has_perm("muniment.read_content", row)
            assert officer.has_perm("muniment.read_content", row) == officer_can_read


def test_inactive_anonymous_and_ungranted_users_have_no_permissions():
    organization = Organization.objects.get(slug="default")
    user = create_staff_user(SUPPORT)
    user.is_active = False
    assert not user.has_perm("muniment.browse", organization)
    assert not AnonymousUser().has_perm("muniment.browse", organization)

    user.is_active = True
    assert user.has_perm("muniment.browse", organization)
    Grant.objects.all().delete()
    user.groups.add(Group.objects.get(name=SUPPORT))
    assert not user.has_perm("muniment.browse", organization)


def test_the_console_works_without_the_backend(settings):
    settings.AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
    assert "ticket-1" in get_main_text(StaffClient(create_staff_user(SUPPORT)).get(THREAD_LIST_URL))
