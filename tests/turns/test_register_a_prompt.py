from concurrent.futures import ThreadPoolExecutor

import pytest

import muniment
from tests.chat import build_request, build_user_message, record_exchange
from tests.turns.conversation import take_turn

pytestmark = pytest.mark.usefixtures("commits")


def test_only_a_change_makes_a_new_version():
    versions = [muniment.register_prompt("support", text).version for text in "AABA"]

    assert versions == [1, 1, 2, 3]


def test_a_turn_takes_the_newest_version_unless_it_names_one():
    first = muniment.register_prompt("support", "Old")
    muniment.register_prompt("support", "New")
    calls = [take_turn("Hello", prompt=prompt) for prompt in ("support", "support@1", first)]

    assert [call.request["messages"][0]["content"] for call in calls] == ["New", "Old", "Old"]


def test_concurrent_registrations_create_one_version():
    with ThreadPoolExecutor(6) as pool:
        prompts = pool.map(lambda _: muniment.register_prompt("support", "Text"), range(6))

    assert len({prompt.id for prompt in prompts}) == 1


def test_another_organizations_prompt_is_rejected():
    foreign_prompt = muniment.register_prompt("support", "Theirs", org="other")
    muniment.register_prompt("support", "Ours", org="acme")
    muniment.register_prompt("secret", "Theirs", org="other")
    for prompt in ("secret", foreign_prompt):
        with pytest.raises(muniment.InvalidRequest, match="no such prompt"):
            take_turn("Hello", prompt=prompt, org="acme")
    with pytest.raises(muniment.NotRecorded):
        record_exchange(
            build_request(build_user_message("Hello")), prompt=foreign_prompt, org="acme"
        )


def test_invalid_prompts_are_rejected():
    for name, text in [("a@1", "Text"), ("", "Text"), ("n" * 201, "Text"), ("name", " ")]:
        with pytest.raises(muniment.InvalidRequest):
            muniment.register_prompt(name, text)
    with pytest.raises(muniment.InvalidRequest, match="support@3"):
        take_turn("Hello", prompt="support@newest")
    with pytest.raises(muniment.InvalidRequest, match="register_prompt"):
        record_exchange(build_request(build_user_message("Hello")), prompt="support")
