import io
import json
import re

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from muniment import keys
from muniment.models.grants import ADMINISTRATORS, SUPPORT
from muniment.models.keys import Key
from tests.api.clients import ApiClient, format_problem
from tests.sql import assert_refused, dump_all_rows
from tests.staff import StaffClient, create_staff_client


def run_key_command(*arguments):
    output = io.StringIO()
    call_command("muniment", "key", *arguments, stdout=output)
    return output.getvalue()


def test_the_command_shows_a_recording_key_once(db):
    secret = json.loads(run_key_command("--json", "--name", "shop"))["key"]
    assert keys.authenticate(secret, "record").org == "default"
    with pytest.raises(keys.OutOfScope):
        keys.authenticate(secret, "read")
    assert "shop" in run_key_command("--list")
    assert secret not in run_key_command("--list", "--json") + dump_all_rows()


def test_a_revoked_key_is_refused_immediately_and_permanently(api_client):
    assert api_client.get("threads").status_code == 200
    with pytest.raises(CommandError, match="No key starts"):
        run_key_command("--revoke", api_client.key.start, "--org", "other")
    run_key_command("--revoke", api_client.key.start)
    assert (
        format_problem(api_client.get("threads"))
        == "401 This Muniment key is unknown, or has been revoked."
    )
    assert_refused("stays revoked", "UPDATE muniment_key SET revoked_at = NULL")


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("""UPDATE muniment_key SET scopes = '["erase"]'""", "only revoked_at"),
        ("DELETE FROM muniment_key", "never deleted"),
        ("TRUNCATE muniment_key", "never truncated"),
    ],
)
def test_a_key_cannot_be_altered_in_sql(api_client, statement, reason):
    assert_refused(reason, statement)


def test_a_missing_key_or_scope_is_named(db):
    assert "Muniment-Key header" in format_problem(Client().get("/api/v1/threads"))
    recorder = ApiClient("acme", ["record"])
    assert (
        format_problem(recorder.get("threads"))
        == "403 This Muniment key does not have the read scope."
    )


def test_the_first_key_can_be_created_before_anything_is_recorded(admin_user):
    StaffClient(admin_user).post("/admin/muniment/key/add/", {"name": "shop", "scopes": ["record"]})
    assert Key.objects.get().organization.slug == "default"


def test_an_administrator_creates_and_revokes_a_key_in_the_console(commits):
    ApiClient("other")
    administrator = create_staff_client(ADMINISTRATORS, org="acme")
    add_url = "/admin/muniment/key/add/"
    (organization,) = administrator.get(add_url).context["form"].fields["organization"].queryset
    response = administrator.post(
        add_url, {"organization": organization.id, "name": "shop", "scopes": ["record"]}
    )
    secret = re.search(r"mnt_\w{48}", response.text)[0]
    assert keys.authenticate(secret, "record").org == "acme"
    assert "no-store" in response["Cache-Control"]
    assert secret not in dump_all_rows()

    build_change_url = "/admin/muniment/key/{}/change/".format
    own_key, other_key = (Key.objects.get(organization__slug=slug) for slug in ("acme", "other"))
    assert secret not in administrator.get(build_change_url(own_key.id)).text
    assert other_key.start not in administrator.get("/admin/muniment/key/").text
    assert administrator.post(build_change_url(other_key.id), {"revoke": ""}).status_code == 404
    assert (
        create_staff_client(SUPPORT, org="acme")
        .post(build_change_url(own_key.id), {"revoke": ""})
        .status_code
        == 403
    )
    assert (
        "Revoked"
        in administrator.post(build_change_url(own_key.id), {"revoke": ""}, follow=True).text
    )
    with pytest.raises(keys.UnknownKey):
        keys.authenticate(secret, "record")


def test_keys_are_filtered_by_prefix_and_revocation(db):
    key, secret = keys.create_key(by="tests")
    other_key, _ = keys.create_key(by="tests")
    for text in (key.start, f" {secret}\n"):
        assert list(Key.objects.with_prefix(text)) == [key]
    assert not Key.objects.with_prefix("mnt_")
    keys.revoke_key(key, by="tests")
    assert list(Key.objects.active()) == [other_key]
    assert key.get_absolute_url() == f"/admin/muniment/key/{key.id}/change/"
