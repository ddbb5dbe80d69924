"""Times each page of the console at the 95th percentile, and counts its queries.

    python -m benchmarks.console [CALLS]

A million calls by default, which take some minutes and 4 GB to seed. A time covers the middleware,
the view and the template, but not the network. Queries are those of both pools.
"""

import argparse
import gc
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from unittest import mock

import psycopg
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from benchmarks.harness import report, sandbox, timing

ROUNDS = 20
TARGET_MS = 200

Page = tuple[str, dict[str, Any] | None]
"""A URL, and the form to post to it, if any."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=int, nargs="?", default=1_000_000)
    calls = parser.parse_args().calls
    sandbox.create_installation()
    from benchmarks.harness import bulk_data

    seconds = timing.time_call(bulk_data.seed_database, calls)[0] / 1000
    length = bulk_data.LONG_THREAD_MESSAGES
    print(f"{calls:,} calls and a thread of {length:,} messages, seeded in {seconds:.0f} s.")
    client = create_officer_client()
    client.get(reverse("admin:index"), follow=True)
    gc.collect()
    gc.freeze()  # As `muniment serve` does once it has loaded.
    header = ["Page", "Median, ms", "95th percentile, ms", "Queries", "KB"]
    report.print_table(
        header, [[name, *measure_page(client, page)] for name, page in build_pages().items()]
    )


def create_officer_client() -> Client:
    from django.contrib.auth.models import User

    from lineage.models import Organization
    from muniment.models.grants import ROLE_PERMISSIONS, grant

    user = User.objects.create_user("officer", is_staff=True)
    for group in ROLE_PERMISSIONS:
        grant(user, group, Organization.objects.get(slug="default"))
    client = Client(headers={"host": "localhost"})
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client


def build_pages() -> dict[str, Page]:
    from archive.models import Receipt, RightsRequest
    from lineage.models import Subject, Thread

    long, usual = Thread.objects.get(key="long"), Thread.objects.get(key="usual")
    busy = Subject.objects.get(key="busy")
    call, last = usual.attempts.all()[5], long.attempts.latest("number")
    month = (timezone.localdate() - timedelta(days=30)).isoformat()
    calls, log = "lineage_attempt_changelist", "archive_access_changelist"
    return {
        "Dashboard": build_get("muniment_dashboard_changelist"),
        "Calls": build_get(calls),
        "Calls, by status": build_get(calls, status="sent"),
        "Calls, by model": build_get(calls, model="model-3"),
        "Calls, by a model never used": build_get(calls, model="unused"),
        "Calls, by utilisation": build_get(calls, since=month, utilisation_from=90),
        "Calls of the busy subject": build_get(calls, subject=busy.id),
        "Threads": build_get("lineage_thread_changelist"),
        "Thread": build_get("lineage_thread_change", usual.id),
        "Long thread": build_get("lineage_thread_change", long.id),
        "Long thread, with a reply chosen": build_get(
            "lineage_thread_change", long.id, call=last.id
        ),
        "Call": build_get("lineage_attempt_change", call.id),
        "Call that sent the long thread": build_get("lineage_attempt_change", last.id),
        "Was it shown?": build_post("lineage_attempt_change", call.id, phrase="82.40"),
        "Was it shown? Long thread": build_post("lineage_attempt_change", last.id, phrase="82.40"),
        "Diff": build_get("lineage_attempt_diff", call.id),
        "Diff, long thread": build_get("lineage_attempt_diff", last.id),
        "Search for a key": build_post("muniment_search", q="ticket-777"),
        "Search for a label": build_post("muniment_search", q="person-777@example.com"),
        "Search for a call id": build_post("muniment_search", q=call.id),
        "Search for a response id": build_post("muniment_search", q=call.response_id),
        "Search the long thread, no match": build_post(
            "muniment_search", q="zyx wvu", thread=long.id
        ),
        "Search the busy subject, no match": build_post(
            "muniment_search", q="zyx wvu", subject=busy.id
        ),
        "Search a month, no match": build_post("muniment_search", q="zyx wvu", since=month),
        "Search a month for a common word": build_post("muniment_search", q="object", since=month),
        "Subjects": build_get("lineage_subject_changelist"),
        "Subjects on hold": build_get("lineage_subject_changelist", show="held"),
        "Subject": build_get("lineage_subject_change", usual.subject_id),
        "Busy subject (10,000 calls)": build_get("lineage_subject_change", busy.id),
        "Erasure preview": build_get("archive_rightsrequest_erase", subject=usual.subject_id),
        "Erasure preview, busy subject": build_get("archive_rightsrequest_erase", subject=busy.id),
        "Requests": build_get("archive_rightsrequest_changelist"),
        "Request": build_get(
            "archive_rightsrequest_change", RightsRequest.objects.filter(status="waiting")[0].id
        ),
        "Receipts": build_get("archive_receipt_changelist"),
        "Receipt": build_get("archive_receipt_change", Receipt.objects.all()[0].id),
        "Holds": build_get("archive_hold_changelist"),
        "Retention": build_get("archive_schedule_changelist"),
        "Retention, review": build_post("archive_schedule_changelist", text_days=7, stub_days=14),
        "Access log": build_get(log),
        "Access log, by person": build_get(log, by="nobody"),
        "Access log, by action": build_get(log, action="erase"),
        "Access log, by date": build_get(log, until=month),
        "Access log, far back": build_get(log, before=1000),
        "Access log, by thread": build_get(log, thread_id=usual.id),
        "Organization": build_get("lineage_organization_change", usual.organization_id),
        "Roles": build_get("muniment_grant_changelist"),
    }


def build_get(name: str, *arguments: object, **query: Any) -> Page:
    return reverse(f"admin:{name}", args=arguments, query=query), None


def build_post(name: str, *arguments: object, **form: Any) -> Page:
    return reverse(f"admin:{name}", args=arguments), form


def measure_page(client: Client, page: Page) -> list[object]:
    url, form = page

    def load_page() -> Any:
        return client.get(url) if form is None else client.post(url, form, follow=True)

    if getattr(first := load_page(), "template_name", None) == "console/access/purpose.html":
        about = first.context_data["form"].initial["about"]
        client.post(url, {"why-purpose": "audit", "why-about": about})
    with count_statements() as statements:
        response = load_page()
    if response.status_code != 200 or b"why-purpose" in response.content:
        raise RuntimeError(f"{url} did not open: {response.status_code}.")
    times = [timing.time_call(load_page)[0] for _ in range(ROUNDS)]
    p95_ms = statistics.quantiles(times, n=20, method="inclusive")[-1]
    size = len(response.content) // 1000
    return [
        statistics.median(times),
        report.format_maximum(p95_ms, TARGET_MS),
        statements.call_count,
        size,
    ]


@contextmanager
def count_statements() -> Iterator[mock.Mock]:
    execute = psycopg.Cursor.execute
    with mock.patch.object(psycopg.Cursor, "execute", autospec=True, side_effect=execute) as spy:
        yield spy


if __name__ == "__main__":
    main()
