"""Packs a list of sequence numbers as inclusive ranges: 1 2 3 7 8 becomes `[1, 3, 7, 8]`.

This is the format of the `runs` column of snapshots and summaries.
"""

from collections.abc import Iterable, Iterator, Sequence


def pack_ranges(seqs: Iterable[int]) -> list[int]:
    packed: list[int] = []
    for seq in seqs:
        if packed and packed[-1] + 1 == seq:
            packed[-1] = seq
        else:
            packed += (seq, seq)
    return packed


def iter_ranges(packed: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and last sequence number of each range."""
    return zip(packed[::2], packed[1::2], strict=True)


def unpack_ranges(packed: Sequence[int]) -> list[int]:
    seqs: list[int] = []
    for first, last in iter_ranges(packed):
        seqs += range(first, last + 1)
    return seqs
