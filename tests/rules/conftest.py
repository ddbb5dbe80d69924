import pytest

from lineage.models import Message, Thread
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)


@pytest.fixture
def thread(commits):
    """Two settled calls over messages 1 to 4, and a fifth message that nothing refers to."""
    record_exchange(
        build_request(build_system_message("Be brief."), build_user_message("One")),
        "Two, as a long reply",
    )
    record_exchange(
        build_request(
            build_system_message("Be brief."),
            build_user_message("One"),
            build_assistant_message("Two, as a long reply"),
            build_user_message("Three"),
        ),
        "Four",
    )
    thread = Thread.objects.get()
    Message.objects.create(thread=thread, seq=5, role="user", text="Five")
    return thread


@pytest.fixture
def other_thread(thread):
    """A longer thread of another organization."""
    messages = [build_user_message(f"Message {number}") for number in range(300)]
    record_exchange(build_request(*messages), thread="elsewhere", org="other")
    return Thread.objects.get(key="elsewhere")
