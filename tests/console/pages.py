"""URLs of the thread and call pages, and their visible text."""

import html
import re

from django.urls import reverse

SEARCH_URL = "/admin/lineage/thread/search/"
THREAD_LIST_URL = "/admin/lineage/thread/"
CALL_LIST_URL = "/admin/lineage/attempt/"


def get_call_url(call, name="change"):
    return reverse(f"admin:lineage_attempt_{name}", args=[call.id])


def get_thread_url(call):
    return reverse("admin:lineage_thread_change", args=[call.recorded.thread.id])


def get_main_text(response):
    """Return the visible text of the page's <main> element."""
    assert response.status_code == 200
    main = response.content.decode().partition("<main")[2]
    unmarked = re.sub(r"</?(?:bdi|mark|del|ins|time|strong|a)\b[^>]*>", "", main)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", unmarked)).split())
