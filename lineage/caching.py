"""An in-process cache. It only saves reads: correctness never depends on it."""

import os
import threading
from collections.abc import Hashable
from operator import itemgetter

from cachetools import TTLCache

MAX_CACHE_BYTES = 32 * 2**20


class Cache[Value]:
    """A thread-safe cache, bounded in size and age, that is empty after a fork."""

    def __init__(self, ttl_seconds: float) -> None:
        self._ttl_seconds = ttl_seconds
        self.clear()
        os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: TTLCache[Hashable, tuple[Value, int]] = TTLCache(
            MAX_CACHE_BYTES, self._ttl_seconds, getsizeof=itemgetter(1)
        )

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def pop(self, key: Hashable) -> Value | None:
        with self._lock:
            entry = self._entries.pop(key, None)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: Value, size: int) -> None:
        """Store `value`, which takes about `size` bytes, unless it exceeds the cache's capacity."""
        if size <= MAX_CACHE_BYTES:
            with self._lock:
                self._entries[key] = (value, size)
