import pytest

from muniment import conversation
from tests.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def chat(commits):
    """An open conversation."""
    with conversation(thread="ticket-1", subject="customer-1") as open_conversation:
        yield open_conversation
