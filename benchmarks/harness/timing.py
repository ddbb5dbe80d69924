"""Wall-clock times, in milliseconds."""

import statistics
import time
from collections.abc import Callable, Mapping


def time_call[T](job: Callable[..., T], *arguments: object) -> tuple[float, T]:
    """Return the duration of one call, and its result."""
    start = time.perf_counter()
    result = job(*arguments)
    return (time.perf_counter() - start) * 1000, result


def measure_medians(jobs: Mapping[str, Callable[[], object]], rounds: int = 20) -> dict[str, float]:
    """Warm each job up, then interleave them, so that machine load affects all equally."""
    times = [{name: time_call(job)[0] for name, job in jobs.items()} for _ in range(rounds + 1)]
    return {
        name: statistics.median(round_times[name] for round_times in times[1:]) for name in jobs
    }
