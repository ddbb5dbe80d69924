"""Finds a phrase in a text, ignoring case, Unicode form, spacing and JSON escapes.

Spacing is ignored only between whole words, so "art" is not in "car tax". A number must also
match whole: 82.40 is not in 182.40, though that is a near match.
"""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Self

from rapidfuzz import fuzz

from lineage.exceptions import InvalidRequest

CONTEXT_LENGTH = 80
MIN_SIMILARITY = 85
FUZZY_MATCH_LENGTHS = range(6, 200)
MAX_ESCAPE_DEPTH = 3

_BLOCK_LENGTH = 1024
_ASCII_LOWER = bytes(range(256)).lower()
_ASCII_SPACE = bytes(code for code in range(128) if chr(code).isspace())
_INVISIBLE = re.compile("[\\s\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]+")
_DOT_ON_I = re.compile("(?<=[iI])\u0307")
# Turkish has two kinds of i, and autocorrection replaces quotes and dashes.
_EQUIVALENTS = {"İ": "i", "ı": "i", "’": "'", "‘": "'", "“": '"', "”": '"'}
_EQUIVALENTS |= dict.fromkeys("‐‑–—", "-")
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_NUMBER = re.compile(r"(\d{1,3}(?:[,. ]\d{3})+(?!\d)|\d+)(?:[.,](\d+))?")


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A match in its original spelling, with the text before and after it."""

    before: str
    match: str
    after: str

    @classmethod
    def from_span(cls, text: str, start: int, end: int) -> Self:
        before = "…" * (start > CONTEXT_LENGTH) + text[max(0, start - CONTEXT_LENGTH) : start]
        after = text[end : end + CONTEXT_LENGTH] + "…" * (end + CONTEXT_LENGTH < len(text))
        return cls(before, text[start:end], after)

    def __str__(self) -> str:
        return self.before + self.match + self.after


def fold_text(text: str) -> str:
    """Return `text` case-folded, in NFKD, and without whitespace or invisible characters."""
    if "\u0307" in text:
        text = _DOT_ON_I.sub("", text)
    # Most text is ASCII, which is much faster to fold as bytes.
    encoded = text.encode(errors="surrogatepass").translate(_ASCII_LOWER, _ASCII_SPACE)
    text = encoded.decode(errors="surrogatepass")
    if not text.isascii():
        for variant, plain in _EQUIVALENTS.items():
            text = text.replace(variant, plain)
    if text.isascii():
        return text
    caseless = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return _INVISIBLE.sub("", caseless)


class Phrase:
    """A search phrase, folded once for use on many texts."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not fold_text(text):
            raise InvalidRequest("`phrase` must be a string with a visible character.")
        self.text = text
        self.folded = fold_text(text)

    def find(self, text: str) -> Excerpt | None:
        """Return the first exact match in `text`, or None."""
        for layer in _decode_escape_layers(text):
            if self.folded not in (folded := fold_text(layer)):
                continue
            for start, end in self._iter_candidate_spans(layer, folded):
                if self._is_exact_match(layer, start, end):
                    return Excerpt.from_span(layer, start, end)
        return None

    def find_near_match(self, text: str) -> tuple[str, Excerpt] | None:
        """For a `text` without an exact match, return a near match and how it differs."""
        text = _decode_escape_layers(text)[-1]
        for pattern in self._number_patterns:
            for found in pattern.finditer(text):
                if not re.search(r"\d[.,]?$", text[max(0, found.start() - 2) : found.start()]):
                    return "the figure, written differently", Excerpt.from_span(text, *found.span())
        folded = fold_text(text)
        if self.folded in folded:
            span = next(self._iter_candidate_spans(text, folded))
            return "inside a longer word or figure", Excerpt.from_span(text, *span)
        if len(self.folded) in FUZZY_MATCH_LENGTHS and len(folded) >= len(self.folded) - 2:
            alignment = fuzz.partial_ratio_alignment(
                self.folded, folded, score_cutoff=MIN_SIMILARITY
            )
            if alignment:
                span = _OffsetMap(text).get_span(alignment.dest_start, alignment.dest_end)
                return "similar wording", Excerpt.from_span(text, *span)
        return None

    @cached_property
    def _number_patterns(self) -> list[re.Pattern[str]]:
        """A pattern for each number in the phrase, in any grouping, decimal mark and precision."""
        patterns = []
        for integer, fraction in _NUMBER.findall(unicodedata.normalize("NFKC", self.text))[:5]:
            digits, fraction = re.sub(r"\D", "", integer), fraction.rstrip("0")
            if len(digits + fraction) > 1:
                decimals = f"[.,]{fraction}0*" if fraction else "(?:[.,]00?)?"
                patterns.append(re.compile(r"[,.'\s]?".join(digits) + decimals + r"(?![.,]?\d)"))
        return patterns

    def _iter_candidate_spans(self, text: str, folded: str) -> Iterator[tuple[int, int]]:
        offsets, index = _OffsetMap(text), folded.find(self.folded)
        while index >= 0:
            yield offsets.get_span(index, index + len(self.folded))
            index = folded.find(self.folded, index + 1)

    def _is_exact_match(self, text: str, start: int, end: int) -> bool:
        match, before, after = text[start:end], text[start - 1 : start], text[end : end + 1]
        if fold_text(match) != self.folded or (after and unicodedata.combining(after)):
            return False  # It ends before an accent.
        if (before + match[0]).isdigit() and before:
            return False
        if (match[-1] + after).isdigit() and after:
            return False
        if [fold_text(word) for word in match.split()] == [
            fold_text(word) for word in self.text.split()
        ]:
            return True
        return not (_is_inside_word(before, match[0]) or _is_inside_word(match[-1], after))


def _is_inside_word(left: str, right: str) -> bool:
    """Return whether both are cased letters. In caseless scripts a word may end anywhere."""
    return all(each.lower() != each.upper() for each in (left, right))


def _decode_escape_layers(text: str) -> list[str]:
    """Return `text`, followed by the result of decoding each layer of JSON escapes."""
    layers = [text]
    while "\\" in text and len(layers) <= MAX_ESCAPE_DEPTH:
        text, escapes = _ESCAPES.subn(lambda found: json.loads(f'"{found[0]}"'), text)
        if not escapes:
            break
        layers.append(text)
    return layers


class _OffsetMap:
    """Maps offsets in a folded text to the original text, measuring only the blocks needed."""

    def __init__(self, text: str) -> None:
        text = _DOT_ON_I.sub(" ", text)
        self._blocks = [text[i : i + _BLOCK_LENGTH] for i in range(0, len(text), _BLOCK_LENGTH)]
        self._starts = [0, *accumulate(len(fold_text(block)) for block in self._blocks)]
        self._ends: dict[int, list[int]] = {}

    def get_span(self, start: int, end: int) -> tuple[int, int]:
        return self._get_offset(start), self._get_offset(end - 1) + 1

    def _get_offset(self, folded_offset: int) -> int:
        block = bisect_right(self._starts, folded_offset) - 1
        if block not in self._ends:
            self._ends = {index: ends for index, ends in self._ends.items() if index >= block - 1}
            self._ends[block] = list(accumulate(map(_get_folded_length, self._blocks[block])))
        return block * _BLOCK_LENGTH + bisect_right(
            self._ends[block], folded_offset - self._starts[block]
        )


@lru_cache(maxsize=8192)
def _get_folded_length(character: str) -> int:
    return len(fold_text(character))
