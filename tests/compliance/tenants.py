"""Creates an organization with a row for every page. Each text is a marker: `<org>-<kind>`."""

from io import StringIO

from django.contrib import admin
from django.core.management import call_command
from django.utils import timezone

import muniment
from archive import holds, requests, retention
from archive.models import Access, Finding, Verification
from lineage.models import Attempt, Organization, Subject, Thread
from muniment import keys
from muniment.console.access import ScopedAdmin
from muniment.models.grants import SUPPORT
from muniment.models.hold_requests import HoldRequest
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.staff import create_staff_user

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9Q"
    "DwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def record_conversation(org, name, marker_kind):
    """Record two calls, with `<org>-<marker_kind>` in each kind of content. Return the thread."""
    marker = f"{org}-{marker_kind}"
    options = {"thread": f"{org}-thread-{name}", "subject": f"{org}-person-{name}", "org": org}
    options |= {"labels": {"order": f"{org}-label"}, "subject_labels": {"email": f"{org}-label"}}
    parts = [{"type": "text", "text": marker}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    history, parameters = (
        [build_system_message(marker), build_user_message(parts)],
        {"model": f"{org}-model", "user": marker},
    )
    first_call = record_exchange(
        build_request(*history, **parameters), marker, pinned_facts=[marker], **options
    )
    muniment.amend(first_call.id, source="billing", note=marker)
    try:
        with muniment.record(
            build_request(
                *history, build_assistant_message(marker), build_user_message(marker), **parameters
            ),
            **options,
        ):
            raise ConnectionError(marker)
    except ConnectionError:
        return Thread.objects.get(key=options["thread"])


def populate_organization(org, batch=""):
    """Return the organization. Calling again with a `batch` suffix doubles its rows."""
    reason_and_actor = {"reason": f"{org}-reason", "by": f"{org}-officer"}
    marker_kinds = {
        "open": "secret",
        "restricted": "restricted",
        "gone": "erased",
        "erasing": "erased",
    }
    thread, restricted, erased, erasing = (
        record_conversation(org, name + batch, marker_kinds[name]) for name in marker_kinds
    )
    if not batch:
        call_command(
            "muniment", "replay", "--org", org, "--model", "next", "--yes", stdout=StringIO()
        )
    HoldRequest.objects.create(
        thread=thread, reason=reason_and_actor["reason"], asked_by=reason_and_actor["by"]
    )
    muniment.hold(thread=thread, **reason_and_actor)
    muniment.evidence(thread.attempts.first().id, by=reason_and_actor["by"], purpose="audit")
    requests.receive(thread.subject, **reason_and_actor)
    holds.restrict(restricted.subject, **reason_and_actor)
    muniment.erase(erased.subject, **reason_and_actor)
    requests.approve(
        requests.receive(erasing.subject, **reason_and_actor), by=reason_and_actor["by"]
    )
    create_finding(thread)
    retention.sign_schedule(by=reason_and_actor["by"], payload_days=90, org=org)
    keys.create_key(by=reason_and_actor["by"], org=org, name=f"{org}-key")
    create_staff_user(SUPPORT, org, f"{org}-colleague{batch}")
    return Organization.objects.get(slug=org)


def create_finding(thread):
    """Add a finding to the one verification, which all organizations share."""
    totals = dict.fromkeys(["leaves", "calls", "objects_read", "unlisted"], 0)
    verification, _ = Verification.objects.get_or_create({"started_at": timezone.now()}, **totals)
    verification.findings.create(
        kind=Finding.Kind.MISSING,
        problem=f"{thread.organization.slug}-problem",
        first=f"thread {thread.id}",
        organization_id=thread.organization_id,
        owner=thread.id,
        excusable=True,
    )


def get_rows(model, organization):
    """Return the organization's rows of a registered model."""
    model_admin = admin.site.get_model_admin(model)
    rows = model._default_manager.order_by("pk")
    if isinstance(model_admin, ScopedAdmin):
        rows = rows.filter(**{model_admin.organization_path: organization.id})
    if model is Access:
        return list(rows[:2])  # Opening each entry's page would take longer with every read.
    return list(rows.filter(number=1) if model is Attempt else rows)


def build_target_queries(organization):
    """Return query parameters that name the organization, or one of its subjects or threads."""
    subjects = Subject.objects.filter(organization=organization)
    thread = Thread.objects.filter(organization=organization).earliest("created_at")
    return [
        {},
        {"organization": organization.slug, "org": organization.slug},
        {"thread": thread.id, "thread_id": thread.id},
        *({"subject": subject.id, "subject_id": subject.id} for subject in subjects),
    ]
