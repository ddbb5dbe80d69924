import pytest
from hypothesis import given
from hypothesis import strategies as st

from muniment import diff
from muniment.diff import compute_change_ratio, diff_inline, diff_side_by_side

texts = st.text("ab1., 好\n\u3000", max_size=30)


def render_diff(before, after):
    templates = {"equal": "{}", "delete": "[-{}-]", "insert": "[+{}+]"}
    return "".join(templates[tag].format(text) for tag, text in diff_inline(before, after))


@given(texts, texts)
def test_a_diff_loses_nothing_and_leaves_the_same_words_unmarked(before, after):
    sides = diff_side_by_side(before, after)

    assert ["".join(span.text for span in side) for side in sides] == [before, after]
    left, right = ("".join(span.text for span in side if not span.changed) for side in sides)
    assert left == right


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Pay 1,082.40 today", "Pay 1,082.04 today", "Pay [-1,082.40 -][+1,082.04 +]today"),
        ('{"top_p": 1}', '{"top_k": 1}', '{"[-top_p-][+top_k+]": 1}'),
        ("Yes", "Yes please", "Yes[+ please+]"),
        ("a b", "a\nb", "a[- -][+\n+]b"),
        ("今天很好", "今天不好", "今天[-很-][+不+]好"),
        ("यह किताब है", "यह किताबें है", "यह [-किताब -][+किताबें +]है"),
        ("", "", ""),
    ],
)
def test_edits_cover_words_numbers_punctuation_and_whitespace(before, after, expected):
    assert render_diff(before, after) == expected


@pytest.mark.parametrize(
    ("max_tokens", "expected"),
    [(4, "a b\n[-c d-][+c e+]"), (3, "[-a b\nc d-][+a b\nc e+]")],
)
def test_long_texts_are_compared_by_line_and_then_as_one_token(monkeypatch, max_tokens, expected):
    monkeypatch.setattr(diff, "MAX_DIFF_TOKENS", max_tokens)
    assert render_diff("a b\nc d", "a b\nc e") == expected


@pytest.mark.parametrize(
    ("after", "expected"), [(" a\nb  c d ", 0), ("a b c d.", 0.25), ("w x y z", 1)]
)
def test_the_change_ratio_counts_words_and_ignores_whitespace(after, expected):
    assert compute_change_ratio("a b c d", after) == expected


def test_a_change_past_the_word_limit_is_not_reported_as_no_change():
    prefix = "a " * diff.MAX_RATIO_WORDS
    assert compute_change_ratio(prefix + "b", prefix + "c") > 0
