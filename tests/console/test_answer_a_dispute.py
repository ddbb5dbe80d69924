"""A support user answers the demo's dispute in a browser."""

import re

from playwright.sync_api import expect

import muniment
from archive.models import Access
from lineage.models import Attempt, Message, Thread
from muniment import demo
from muniment.demo.scenarios import dispute
from muniment.models.grants import SUPPORT
from tests.staff import create_staff_user


def test_support_learns_that_the_model_never_saw_the_figure(page, sign_in):
    dispute.run_scenario()
    sign_in(create_staff_user(SUPPORT))

    page.wait_for_url("**/dashboard/")  # This waits for the load event, and so for the shortcut.
    page.keyboard.press("/")
    expect(page.locator("#m-search")).to_be_focused()
    page.keyboard.type(f"{dispute.EMAIL}\n")
    page.get_by_role("link", name="ticket-4812").click()
    page.get_by_role("button", name="A dispute or complaint").click()

    disputed = page.locator("article", has_text="You'll get €64.00 back")
    disputed.get_by_role("link", name="What it was shown").click()
    expect(page.locator("#message-1")).to_contain_text("Summarized")
    expect(page.locator("#message-9")).to_contain_text("Shown")

    disputed.get_by_role("link", name="Check a phrase or figure").press("Enter")
    expect(page.get_by_label("Was the model shown this?")).to_be_focused()
    page.keyboard.type("82.40\n")
    answer = page.locator("#shown")
    expect(answer.get_by_role("status")).to_contain_text("Absent.")
    expect(answer).to_contain_text(
        re.compile(r"Message 1\b.*I paid €82.40.*A summary stood in", re.S)
    )
    expect(answer).to_contain_text("This call was not sent that summary.")
    expect(page.locator("#input")).to_contain_text("archived")
    assert "82.40" not in page.url

    page.emulate_media(media="print")
    expect(answer.get_by_role("status")).to_be_visible()
    expect(page.get_by_role("navigation", name="Console")).to_be_hidden()
    assert set(Access.objects.values_list("by", "purpose")) == {("support-default", "dispute")}


def test_the_demo_is_recorded_once_and_stays_erased(commits):
    demo.create_demo_data()
    calls = Attempt.objects.filter(thread__key=dispute.THREAD)
    verdicts = [muniment.evidence(call.id).shown("82.40").verdict for call in calls]
    assert verdicts == ["found"] * 4 + ["absent"] * 3 + ["found"]

    counts = Attempt.objects.count(), Message.objects.count()
    demo.create_demo_data()
    assert (Attempt.objects.count(), Message.objects.count()) == counts

    muniment.erase(dispute.SUBJECT, reason="request", by="a test")
    demo.create_demo_data()
    assert not Thread.objects.filter(subject__key=dispute.SUBJECT).exists()
