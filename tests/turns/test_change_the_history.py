import pytest

import muniment
from lineage.models import Message
from tests.turns.conversation import (
    OPTIONS,
    THREAD,
    get_history_texts,
    get_reasons,
    get_sent_texts,
    get_stored_texts,
    is_proven,
    settle_call,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")


def regenerate_reply(reply, seq=None):
    return settle_call(muniment.regenerate(seq, **OPTIONS), reply)


def test_an_edit_replaces_the_message(text_tier):
    earlier = [take_turn("I paid 82.40", "A1"), take_turn("Q2", "A2")]
    revision = muniment.edit(1, "I paid 28.40", **THREAD)
    call = take_turn("Q3")

    assert (revision.seq, revision.replaces) == (5, 1)
    assert get_sent_texts(call) == ["I paid 28.40", "A1", "Q2", "A2", "Q3"]
    assert (get_reasons(call)[1], get_reasons(earlier[1])[1]) == ("edited", "sent")
    assert all(map(is_proven, [*earlier, call]))


def test_the_last_reply_can_be_edited_twice_and_then_deleted():
    take_turn("Q1", "A1")
    second = muniment.edit(muniment.edit(2, "Better", **THREAD).seq, "Best", **THREAD)
    assert second.snapshot is None
    assert get_sent_texts(take_turn("Q2", "A2")) == ["Q1", "Best", "Q2"]

    muniment.hide(2, **THREAD)
    assert get_history_texts() == ["Q1", "Q2", "A2"]


def test_a_stale_edit_raises_conflict_with_its_text():
    take_turn("Q1", "A1")
    muniment.edit(1, "First tab", **THREAD)
    with pytest.raises(muniment.Conflict) as conflict:
        muniment.edit(1, "Second tab", **THREAD)

    assert conflict.value.text == "Second tab"
    assert [message.text for message in conflict.value.messages] == ["First tab", "A1"]


def test_a_text_edit_of_a_message_with_an_attachment_is_rejected():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    take_turn({"role": "user", "content": [{"type": "text", "text": "Look"}, image]})
    with pytest.raises(muniment.InvalidRequest, match="more than text"):
        muniment.edit(1, "See", **THREAD)

    full_message = {"role": "user", "content": [{"type": "text", "text": "See"}, image]}
    muniment.edit(1, full_message, **THREAD)
    assert take_turn("Well?").request["messages"][0] == full_message


def test_a_deleted_message_stays_as_evidence(text_tier):
    first = take_turn("My card is 4111", "A1")
    muniment.hide(1, **THREAD)
    muniment.hide(1, **THREAD)
    call = take_turn("Q2", retrieved=[1])

    assert get_sent_texts(call) == ["A1", "Q2"]
    assert get_reasons(call)[1] == "hidden"
    assert is_proven(first)


def test_a_regenerated_reply_begins_a_branch():
    take_turn("Q1", "A1")
    take_turn("Q2", "Poor")
    regenerated = regenerate_reply("Good")
    call = take_turn("Q3")

    assert get_sent_texts(regenerated) == ["Q1", "A1", "Q2"]
    assert get_sent_texts(call) == ["Q1", "A1", "Q2", "Good", "Q3"]
    assert get_reasons(regenerated)[4] == get_reasons(call)[4] == "other_branch"
    assert get_stored_texts().count("Q2") == 1
    assert Message.objects.get(text="Good").source.text == "Q2"


def test_a_failed_regeneration_keeps_the_reply():
    take_turn("Q1", "Poor")
    regenerate_reply("Good")
    with muniment.regenerate(**OPTIONS):
        pass

    assert get_history_texts() == ["Q1", "Good"]


def test_regenerate_from_an_edited_message():
    take_turn("Q1", "A1")
    take_turn("Q2", "A2")
    take_turn("Q3", "A3")
    revision = muniment.edit(3, "Q2, better", **THREAD)
    regenerate_reply("A2, better", revision.seq)

    assert get_sent_texts(take_turn("Q4")) == ["Q1", "A1", "Q2, better", "A2, better", "Q4"]


def test_invalid_changes_are_rejected():
    take_turn("Q1", "A1")
    for change, expected_error in [
        (lambda: muniment.edit(9, "x", **THREAD), "no message 9"),
        (lambda: muniment.hide(2**70, **THREAD), "no message"),
        (lambda: muniment.hide("1", **THREAD), "sequence number"),
        (lambda: muniment.edit(1, " ", **THREAD), "empty"),
        (lambda: muniment.edit(1, {"role": "system", "content": "x"}, **THREAD), "role"),
        (lambda: muniment.hide(1, thread="ticket-1", subject="other"), "another subject"),
        (lambda: regenerate_reply("x", 9), "no such reply"),
    ]:
        with pytest.raises(muniment.InvalidRequest, match=expected_error):
            change()
    assert get_history_texts() == get_stored_texts() == ["Q1", "A1"]
