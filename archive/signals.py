"""Signals about erasure. Each is sent after its commit and before the receipt, at least once."""

from django.dispatch import Signal

subject_erased = Signal()
"""Sent with `org`, `subject` (its key) and `erasure` (the request). Delete your own copies."""

thread_erased = Signal()
"""Sent with `org`, `thread` (its key) and `erasure`, for each thread that an erasure deletes."""
