"""The Merkle tree of RFC 6962, with inclusion proofs verified as in RFC 9162.

A tree of any size is a sequence of complete subtrees, one for each bit set in the size. Their
roots, the peaks, are sufficient to append a leaf or to compute the root.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

HASH_BYTES = 32


class Subtree(NamedTuple):
    """The complete subtree of `2**height` leaves that ends with the leaf at `last_index`."""

    last_index: int
    height: int


def hash_leaf(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def hash_children(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def compute_root(peaks: Sequence[bytes]) -> bytes:
    if not peaks:
        return sha256().digest()
    root = peaks[-1]
    for peak in reversed(peaks[:-1]):
        root = hash_children(peak, root)
    return root


@dataclass
class Tree:
    """A tree held as only its size and its peaks."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    @property
    def root(self) -> bytes:
        return compute_root(self.peaks)

    def copy(self) -> Tree:
        return Tree(self.size, [*self.peaks])

    def append(self, data: bytes) -> bytes:
        """Add a leaf, and return the roots of the subtrees that end with it, lowest first."""
        nodes = node = hash_leaf(data)
        carry = self.size
        while carry & 1:
            node = hash_children(self.peaks.pop(), node)
            nodes += node
            carry >>= 1
        self.peaks.append(node)
        self.size += 1
        return nodes

    def extend(self, leaves: Iterable[bytes]) -> None:
        for data in leaves:
            self.append(data)


def split_range(start: int, end: int) -> list[Subtree]:
    """Return the complete subtrees that cover the leaves in `range(start, end)`."""
    subtrees = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        subtrees.append(Subtree(start - 1, height))
    return subtrees


def get_audit_subtrees(index: int, size: int) -> list[list[Subtree]]:
    """Return the subtrees under each hash of a leaf's audit path, from its sibling upwards."""
    path, start, end = [], 0, size
    while end - start > 1:
        middle = start + (1 << ((end - start - 1).bit_length() - 1))
        if index < middle:
            path.append(split_range(middle, end))
            end = middle
        else:
            path.append(split_range(start, middle))
            start = middle
    return path[::-1]


def verify_inclusion(
    root: bytes, size: int, index: int, leaf_hash: bytes, path: Iterable[bytes]
) -> bool:
    """Return whether `path` proves that `leaf_hash` is at `index` in the tree with `root`."""
    if not 0 <= index < size or len(leaf_hash) != HASH_BYTES:
        return False
    node, last = leaf_hash, size - 1
    for sibling in path:
        if last == 0 or len(sibling) != HASH_BYTES:
            return False
        while index == last and not index & 1:  # The last of its level may have no sibling.
            index, last = index >> 1, last >> 1
        node = hash_children(sibling, node) if index & 1 else hash_children(node, sibling)
        index, last = index >> 1, last >> 1
    return last == 0 and node == root
