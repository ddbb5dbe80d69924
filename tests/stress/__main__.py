import argparse
import logging
import random
import sys
import time
from collections import Counter
from multiprocessing import get_context

from benchmarks.harness import sandbox

home = sandbox.create_installation()

from django.db import connection  # noqa: E402

from archive import maintenance  # noqa: E402
from archive.models import Hold  # noqa: E402
from lineage.db import pool  # noqa: E402
from lineage.models import Thread  # noqa: E402
from tests.stress import faults, invariants, journal, workers  # noqa: E402


class WorkerPool:
    """Forked workers, each replaced as soon as it is killed."""

    def __init__(self, rng):
        self.rng = rng
        self.processes = [self._start_worker(job) for job in workers.JOBS]

    def _start_worker(self, job):
        rng = random.Random(self.rng.random())
        process = get_context("fork").Process(
            target=workers.run_worker, args=(job, rng), daemon=True
        )
        process.start()
        return process

    def replace(self, index):
        self.processes[index].kill()
        self.processes[index].join()
        self.processes[index] = self._start_worker(workers.JOBS[index])

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()


def inject_faults(count, rng):
    workers.edit_history(rng)  # Workers then start with everything imported.
    pool.close_pool()
    connection.close()
    worker_pool = WorkerPool(rng)
    chosen = rng.choices(list(faults.WEIGHTS), list(faults.WEIGHTS.values()), k=count)
    try:
        for fault in chosen:
            time.sleep(rng.random() / 2)
            fault(home, worker_pool, rng)
    finally:
        worker_pool.stop()
    return Counter(fault.__name__.replace("_", " ") for fault in chosen)


def run_final_upkeep():
    """Release every hold and run upkeep, once the faults have stopped. Return its errors."""
    for hold in Hold.objects.filter(released_at=None):
        workers.release_hold(hold, Thread.objects.values("key"))
    for _ in range(2):
        errors = [
            inject_faults.error for inject_faults in maintenance.run_once() if inject_faults.error
        ]
    return errors


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.disable()

    fault_counts = inject_faults(options.faults, random.Random(options.seed))
    violations = run_final_upkeep()
    entries = journal.read_events()
    violations += invariants.find_violations(home, entries)
    for counts in (fault_counts, Counter(entry["event"] for entry in entries)):
        print(", ".join(f"{name}: {count:,}" for name, count in sorted(counts.items())))
    print(*violations[:20], f"Broken promises: {len(violations)}", sep="\n")
    sys.exit(bool(violations))


main()
