"""Decides whether a call's input contains a phrase: `absent` only if all of it was searchable.

The names of these dataclasses and their fields are part of the API's schema.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from archive.search.passages import Passage
from archive.search.phrases import Excerpt, Phrase

Verdict = Literal["found", "absent", "unknown"]

MAX_NEAR_MATCHES = 10
PROVIDER_ONLY_DIFFERENCE = "sent to the provider, which does not show it to the model"


@dataclass(frozen=True, slots=True)
class Place:
    where: str
    """Such as "message 3", "the system text" or "the tools parameter"."""
    seq: int | None
    role: str
    excerpt: Excerpt
    difference: str = ""
    """For a near match, how it differs from the phrase."""


@dataclass(frozen=True, slots=True)
class Shown:
    verdict: Verdict
    places: tuple[Place, ...] = ()
    """The first match in each message, prompt or parameter that has one."""
    near: tuple[Place, ...] = ()
    """The near matches, if the phrase itself was not found."""
    unsearched: tuple[str, ...] = ()
    """The parts of the input that could not be searched."""


def search_passages(
    phrase: Phrase, passages: Sequence[Passage], provider_held: Sequence[str]
) -> Shown:
    """Search the passages. `provider_held` describes input that only the provider has."""
    for_provider = [each for each in passages if each.key in each.format.provider_only_keys]
    for_model = [each for each in passages if each.key not in each.format.provider_only_keys]
    unsearched = (
        *(f"{item}, which the provider holds" for item in provider_held),
        *(item for passage in for_model for item in passage.describe_unsearchable_parts()),
    )
    if places := tuple(_iter_matches(phrase, for_model)):
        return Shown("found", places, unsearched=unsearched)
    near = (
        *_iter_matches(phrase, for_provider, PROVIDER_ONLY_DIFFERENCE),
        *islice(_iter_near_matches(phrase, for_model), MAX_NEAR_MATCHES),
    )
    return Shown("unknown" if unsearched else "absent", (), near, unsearched)


def _iter_matches(
    phrase: Phrase, passages: Sequence[Passage], difference: str = ""
) -> Iterator[Place]:
    for passage in passages:
        if excerpt := next(filter(None, map(phrase.find, passage.searchable_texts)), None):
            yield Place(passage.where, passage.seq, passage.role, excerpt, difference)


def _iter_near_matches(phrase: Phrase, passages: Sequence[Passage]) -> Iterator[Place]:
    for passage in passages:
        if near := next(filter(None, map(phrase.find_near_match, passage.searchable_texts)), None):
            difference, excerpt = near
            yield Place(passage.where, passage.seq, passage.role, excerpt, difference)
