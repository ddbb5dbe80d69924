"""A month of compliance work: an erasure in each state, holds, a restriction and an export.

Each case runs once, on its own thread and subject, and affects no other data.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.hashers import make_password

from archive import holds, requests, retention
from archive.access_log import log_access
from archive.exceptions import ErasureIncomplete
from archive.export import export
from archive.models import Access, Ground, Refusal, RightsRequest, Schedule
from archive.models.requests import get_current_date
from lineage.models import Thread
from muniment.demo.client import ORG, ScriptedClient, record_thread
from muniment.models.grants import AUDITORS, COMPLIANCE, SUPPORT, grant
from muniment.models.hold_requests import HoldRequest

AGENT, OFFICER, AUDITOR = "demo-support", "demo-officer", "demo-auditor"


def run_scenario() -> None:
    cases = [
        _complete_erasure,
        _create_overdue_request,
        _create_extended_request,
        _create_held_request,
        _create_refused_request,
        _create_access_request,
        _restrict_subject,
        _request_hold,
    ]
    for index, case in enumerate(cases):
        thread, subject = f"ticket-{3901 + index}", f"customer-{201 + index}"
        record_thread(partial(_record_conversation, case), thread, subject, days_ago=45 - index)


def _record_conversation(case: Callable[[Thread], None], client: ScriptedClient) -> None:
    client.record_exchange(
        "My order came with a cracked lamp shade.", "I'm sorry. Shall I send a new one?"
    )
    client.record_exchange(
        "No, I'd like my money back.", "I've refunded it. It takes three working days."
    )
    thread = Thread.objects.get(organization__slug=ORG, key=client.identifier.thread)
    log_access(
        Access.Action.READ,
        by=AGENT,
        purpose=Access.Purpose.SUPPORT,
        organization_id=thread.organization_id,
        subject_id=thread.subject_id,
        thread_id=thread.id,
    )
    with suppress(ErasureIncomplete):
        case(thread)


def _complete_erasure(thread: Thread) -> None:
    _create_staff_users(thread)
    if not thread.organization.schedules.exists():
        retention.sign_schedule(by=OFFICER, payload_days=Schedule().payload_days, org=ORG)
    for _ in export(thread.subject, by=OFFICER):
        pass
    requests.erase(
        thread.subject, reason="Closed the account.", by=OFFICER, received_on=_get_past_date(6)
    )


def _create_overdue_request(thread: Thread) -> None:
    _receive_request(thread, "By letter. It reached the privacy desk late.", days_ago=34)


def _create_extended_request(thread: Thread) -> None:
    request = _receive_request(thread, "By email.", days_ago=20, ground=Ground.CONSENT_WITHDRAWN)
    requests.extend(request, reason="The request also covers two older systems.", by=OFFICER)


def _create_held_request(thread: Thread) -> None:
    reason = "The bank has opened a chargeback over this refund."
    holds.hold(thread=thread, reason=reason, by=OFFICER, owner="legal")
    requests.erase(
        thread.subject, reason="By web form.", by=OFFICER, received_on=_get_past_date(12)
    )


def _create_refused_request(thread: Thread) -> None:
    request = _receive_request(thread, "From an address that is not on the account.", days_ago=25)
    reason = "Two requests for proof of identity went unanswered."
    requests.refuse(request, refusal=Refusal.UNVERIFIED, reason=reason, by=OFFICER)


def _create_access_request(thread: Thread) -> None:
    _receive_request(
        thread, "Wants a copy of every chat.", days_ago=26, kind=RightsRequest.Kind.ACCESS
    )


def _restrict_subject(thread: Thread) -> None:
    holds.restrict(thread.subject, reason="Contests the accuracy of the record.", by=OFFICER)


def _request_hold(thread: Thread) -> None:
    reason = "The customer says that they will go to the small claims court."
    HoldRequest.objects.create(thread=thread, reason=reason, asked_by=AGENT)


def _create_staff_users(thread: Thread) -> None:
    """Create a user for each role, with an unusable password so that nobody can log in."""
    user_model = get_user_model()
    for name, group in {AGENT: SUPPORT, OFFICER: COMPLIANCE, AUDITOR: AUDITORS}.items():
        fields = {"is_staff": True, "password": make_password(None)}
        user, created = user_model._default_manager.get_or_create(
            fields, **{user_model.USERNAME_FIELD: name}
        )
        if created:
            grant(user, group, thread.organization)


def _receive_request(thread: Thread, reason: str, days_ago: int, **details: Any) -> RightsRequest:
    return requests.receive(
        thread.subject, reason=reason, by=OFFICER, received_on=_get_past_date(days_ago), **details
    )


def _get_past_date(days_ago: int) -> date:
    return get_current_date() - timedelta(days=days_ago)
