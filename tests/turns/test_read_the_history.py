"""`history` writes to the access log."""

import pytest

from archive.models import Access
from lineage.models import Thread
from muniment.turns import history
from tests.turns.conversation import THREAD, take_turn

pytestmark = pytest.mark.usefixtures("commits")


def test_each_read_is_logged():
    take_turn("Hi", "Hello")
    assert [message.text for message in history(**THREAD)] == ["Hi", "Hello"]
    history(**THREAD, last=1, by="agent", purpose="support")
    thread = Thread.objects.get()
    entries = Access.objects.order_by("id").values_list("by", "purpose", "subject_id", "thread_id")
    assert list(entries) == [
        ("application", "application", thread.subject_id, thread.id),
        ("agent", "support", thread.subject_id, thread.id),
    ]


def test_an_empty_history_is_not_logged():
    assert history(**THREAD) == []
    assert not Access.objects.exists()
