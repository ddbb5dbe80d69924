"""Evidence shows whether a disputed call was sent an amount that a summary later restored."""

import muniment
from lineage.models import Summary
from tests.turns.conversation import THREAD, is_proven, make_summarizer, pad_text, take_turn


def test_the_disputed_call_was_not_sent_the_amount(commits, text_tier):
    options = {"prompt": "support", "overflow": "summarize", "context_window": 1000}
    muniment.register_prompt("support", "You handle refunds.")
    lossy_options = {**options, "summarizer": make_summarizer("She was charged twice.")}
    first = take_turn("I was charged $82.40 twice.", **lossy_options)
    for number in range(5):
        take_turn(pad_text(f"Q{number}"), pad_text(f"A{number}"), **lossy_options)
    disputed = take_turn("So how much do I get back?", "You get $28.00 back.", **lossy_options)

    # Afterwards the prompt, the configuration, the history and the summary all change.
    muniment.register_prompt("support", "You handle refunds. Quote amounts exactly.")
    muniment.hide(2, **THREAD)
    exact_options = {**options, "summarizer": make_summarizer("She was charged $82.40 twice.")}
    later = take_turn("That is wrong!", **exact_options | {"context_window": 1100})
    assert "82.40" in Summary.objects.last().text

    evidence = muniment.evidence(disputed.id)
    assert evidence.shown("82.40").verdict == "absent"
    assert muniment.evidence(later.id).shown("82.40").verdict == "found"
    assert (evidence.attempt.prompt_version, evidence.attempt.context_window) == ("support@1", 1000)
    assert evidence.attempt.summary.text == "She was charged twice."
    assert 1 in muniment.account(disputed.id).summarized
    assert (1, "sent", "summary") in muniment.account(first.id).compare(
        muniment.account(disputed.id)
    )
    assert all(map(is_proven, [first, disputed, later]))
