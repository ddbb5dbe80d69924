import pytest

from tests.api.clients import ApiClient


@pytest.fixture
def api_client(commits):
    """A client of the organization acme, whose key has every scope."""
    return ApiClient("acme")
