"""Imports existing conversations, from a file or from any iterable of messages."""

from muniment.importing.threads import import_thread

__all__ = ["import_thread"]
