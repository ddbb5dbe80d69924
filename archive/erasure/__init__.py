"""Erases a subject or a thread from the database and the store, then issues a receipt.

An erasure starts as a request, in `archive.requests`.
"""

from archive.erasure.job import carry_out, get_progress, try_carry_out
from archive.erasure.scope import Preview, preview

__all__ = ["Preview", "carry_out", "get_progress", "preview", "try_carry_out"]
