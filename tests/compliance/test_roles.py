"""An administrator grants roles, each of which counts in one organization only."""

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User

from lineage.models import Organization
from muniment.models.grants import (
    ADMINISTRATORS,
    AUDITORS,
    COMPLIANCE,
    SUPPORT,
    Grant,
    create_groups,
    grant,
)
from tests.staff import (
    StaffClient,
    create_staff_client,
    create_staff_user,
    get_admin_url,
    get_page_text,
)


@pytest.fixture
def administrator(subject):
    return create_staff_client(ADMINISTRATORS)


def build_grant_form(name, organization):
    group = Group.objects.get(name=SUPPORT)
    return {"user": name, "organization": organization.id, "group": group.id}


def test_a_role_is_granted_and_revoked_in_the_admin_log(administrator, subject):
    new_client = StaffClient(User.objects.create_user("newcomer", is_staff=True))
    page = get_admin_url("lineage_subject_change", subject.id)
    assert new_client.get(page).status_code == 403

    administrator.post(
        get_admin_url("muniment_grant_add"), build_grant_form("newcomer", subject.organization)
    )
    assert new_client.get(page).status_code == 200

    granted = Grant.objects.get(user=new_client.user)
    administrator.post(get_admin_url("muniment_grant_delete", granted.id), {"post": "yes"})
    assert new_client.get(page).status_code == 403
    assert LogEntry.objects.filter(object_repr=str(granted)).count() == 2


def test_an_invalid_grant_is_refused(administrator, subject):
    User.objects.create_user("customer")
    create_staff_user(SUPPORT, name="twice")
    other_organization = create_staff_user(SUPPORT, "elsewhere").muniment_grants.get().organization
    for name, organization, expected_error in [
        ("nobody", subject.organization, "No user with staff status"),
        ("customer", subject.organization, "No user with staff status"),
        ("twice", subject.organization, "already has that role"),
        ("twice", other_organization, "Select a valid choice"),
    ]:
        page = administrator.post(
            get_admin_url("muniment_grant_add"), build_grant_form(name, organization)
        )
        assert expected_error in get_page_text(page)
    assert Grant.objects.count() == 3


def test_plain_membership_of_a_group_grants_nothing(subject):
    user = User.objects.create_user("member", is_staff=True)
    user.groups.add(Group.objects.get(name=COMPLIANCE))
    assert StaffClient(user).get(get_admin_url("lineage_subject_changelist")).status_code == 403


def test_a_role_in_one_organization_adds_nothing_to_a_role_in_another(subject, thread):
    user = create_staff_user(COMPLIANCE, "elsewhere")
    grant(user, AUDITORS, subject.organization)
    client = StaffClient(user)
    assert "refund" not in client.open(get_admin_url("lineage_thread_change", thread.id)).text
    assert (
        client.get(get_admin_url("archive_rightsrequest_erase", subject=subject.id)).status_code
        == 403
    )


def test_migrating_leaves_a_hosts_changes_to_a_group_alone(commits):
    Group.objects.get(name=SUPPORT).permissions.clear()
    Group.objects.get(name=AUDITORS).delete()
    create_groups(apps.get_app_config("muniment"))
    assert not Group.objects.get(name=SUPPORT).permissions.exists()
    assert Group.objects.get(name=AUDITORS).permissions.count() == 2


def test_only_administrators_set_the_tier_and_only_officers_the_approval_rule(
    administrator, officer, subject
):
    page = get_admin_url("lineage_organization_change", subject.organization_id)
    assert officer.post(page, {"do": "tier", "tier": "lean"}).status_code == 403
    assert administrator.post(page, {"do": "one person"}).status_code == 403
    administrator.post(page, {"do": "tier", "tier": "lean"})
    assert Organization.objects.get().tier == "lean"


def test_only_a_superuser_adds_an_organization(administrator):
    add_url, fields = get_admin_url("lineage_organization_add"), {"slug": "north", "tier": "lean"}
    assert administrator.post(add_url, fields).status_code == 403
    root = StaffClient(User.objects.create_superuser("root"))
    assert "north" in get_page_text(root.post(add_url, fields, follow=True))
    assert Organization.objects.get(slug="north").tier == "lean"
