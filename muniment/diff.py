"""Word-level diff of two texts, for the console's call comparison and for replay results."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel

MAX_DIFF_TOKENS = 12_000
"""For both texts together. The diff is quadratic, so longer texts are compared by line."""
MAX_RATIO_WORDS = 20_000

# Scripts that are written without spaces are compared one character at a time.
_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_PUNCTUATION = r"!-/:-@\[-^`{-~"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# A word, a number such as 1,082.40, or any other one character, with its trailing whitespace.
_TOKEN = re.compile(rf"(?:[^\s{_UNSPACED}{_PUNCTUATION}]+(?:[.,]\d+)*|.)\s*", re.DOTALL)


class Edit(NamedTuple):
    tag: Literal["equal", "delete", "insert"]
    text: str


@dataclass(frozen=True, slots=True)
class Span:
    text: str
    changed: bool


def diff_inline(before: str, after: str) -> list[Edit]:
    """Return the edits that turn `before` into `after`.

    No edit is empty. Between two `equal` edits come at most one `delete` and then one `insert`.
    """
    merged: list[Edit] = []
    edits = (edit for edit in _iter_edits(*_tokenize_texts(before, after)) if edit.text)
    for _, run in groupby(edits, key=lambda edit: edit.tag == "equal"):
        for tag, group in groupby(sorted(run, key=lambda edit: edit.tag), lambda edit: edit.tag):
            merged.append(Edit(tag, "".join(edit.text for edit in group)))
    return merged


def diff_side_by_side(before: str, after: str) -> tuple[list[Span], list[Span]]:
    """Return each text as spans, with `changed` set on those that the other text lacks."""
    edits = diff_inline(before, after)
    return (
        [Span(text, tag == "delete") for tag, text in edits if tag != "insert"],
        [Span(text, tag == "insert") for tag, text in edits if tag != "delete"],
    )


def compute_change_ratio(before: str, after: str) -> float:
    """Return the share of words that differ: 0 only for the same words, 1 for none in common."""
    old, new = ([word for word in _WORD.findall(text) if word.strip()] for text in (before, after))
    ratio = Indel.normalized_distance(old[:MAX_RATIO_WORDS], new[:MAX_RATIO_WORDS])
    return ratio or (old != new) / MAX_RATIO_WORDS


def _tokenize_texts(before: str, after: str) -> tuple[list[str], list[str]]:
    """Split both texts into words, else lines, else not at all, to fit `MAX_DIFF_TOKENS`."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    if len(old) + len(new) > MAX_DIFF_TOKENS:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    if len(old) + len(new) > MAX_DIFF_TOKENS:
        old, new = [before], [after]
    return old, new


def _iter_edits(old: list[str], new: list[str]) -> Iterator[Edit]:
    """Align tokens without their trailing whitespace, which is then compared on its own."""
    opcodes = Indel.opcodes([token.rstrip() for token in old], [token.rstrip() for token in new])
    for opcode in opcodes:
        old_tokens = old[opcode.src_start : opcode.src_end]
        new_tokens = new[opcode.dest_start : opcode.dest_end]
        if opcode.tag != "equal":
            yield Edit("delete", "".join(old_tokens))
            yield Edit("insert", "".join(new_tokens))
            continue
        for old_token, new_token in zip(old_tokens, new_tokens, strict=True):
            common = old_token if old_token == new_token else old_token.rstrip()
            yield Edit("equal", common)
            yield Edit("delete", old_token.removeprefix(common))
            yield Edit("insert", new_token.removeprefix(common))
