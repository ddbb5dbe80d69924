"""Seals records in a signed Merkle tree, so that tampering is detectable even by the table owner.

Each leaf is salted, and the salt is deleted with its record, so the tree reveals nothing erased.
"""
