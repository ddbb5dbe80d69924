"""What a host's test records is rolled back with it, even as the test's very first statement."""

import pytest

import muniment
from lineage.models import Thread
from tests.chat import build_request, build_user_message, record_exchange
from tests.sql import open_second_connection


@pytest.mark.parametrize(
    "write",
    [
        lambda: record_exchange(build_request(build_user_message("Hi"))),
        lambda: muniment.thread("t", subject="s"),
    ],
    ids=["record", "thread"],
)
def test_nothing_is_committed(db, write):
    write()
    assert Thread.objects.count() == 1
    with open_second_connection() as other:
        assert other.execute("SELECT count(*) FROM lineage_thread").fetchone() == (0,)
