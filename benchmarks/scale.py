"""Many processes behind PgBouncer on one PostgreSQL and one S3 server, and a large database.

It needs `pgbouncer`, and SeaweedFS's `weed`, on the PATH. All of them share this machine's cores.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import muniment
from benchmarks.baselines.runner import BASELINES, Runner
from benchmarks.harness import sandbox, workload
from benchmarks.harness.report import format_maximum, print_table
from benchmarks.harness.timing import time_call

SERVER_CONNECTIONS = 8
THREADS_PER_WORKER = 4
LARGE_DATABASE_TARGET = 1.2


def measure_concurrent_workers(home: Path, weed: str, counts: list[int]) -> None:
    from tests import pgbouncer
    from tests.erasure import s3_servers

    (home / "s3").mkdir()
    with (
        s3_servers.run_seaweedfs(weed, home / "s3") as s3,
        pgbouncer.run_pgbouncer(SERVER_CONNECTIONS) as url,
    ):
        bucket = s3_servers.create_bucket(s3)
        environment = {
            "AWS_ACCESS_KEY_ID": s3_servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": s3_servers.SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": s3.meta.endpoint_url,
            "MUNIMENT_ARCHIVE_URL": f"s3://{bucket}",
            "MUNIMENT_DATABASE_URL": url,
        }
        rows = [
            [tier, count, *_measure_throughput(environment, tier, count)]
            for tier in ("full", "lean")
            for count in counts
        ]
        stored = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix="payloads/")
        if sum(page["KeyCount"] for page in stored) < 100 * THREADS_PER_WORKER * sum(counts):
            sys.exit("Some payloads did not reach S3, so the times would be too low.")
    print_table(["Tier", "Processes", "turns a second", "median ms", "99th percentile ms"], rows)


def _measure_throughput(environment: dict[str, str], tier: str, count: int) -> list[float]:
    label = f"{tier}-{count}"
    pools = [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(count)]
    for started in [pool.submit(_start_worker, environment, tier) for pool in pools]:
        started.result()
    start_time = time.perf_counter()
    futures = [pool.submit(_time_turns, tier, f"{label}-{n}") for n, pool in enumerate(pools)]
    times = [ms for each in futures for ms in each.result()]
    seconds = time.perf_counter() - start_time
    for pool in pools:
        pool.shutdown()
    return [len(times) / seconds, statistics.median(times), statistics.quantiles(times, n=100)[98]]


def _start_worker(environment: dict[str, str], tier: str) -> None:
    os.environ.update(environment, MUNIMENT_TIER=tier)
    muniment.setup()
    _record_turn(workload.build_conversation(f"warm-up-{os.getpid()}", 1).get_turn(1), tier)


def _time_turns(tier: str, label: str) -> list[float]:
    conversations = [workload.build_conversation(f"{label}-{n}") for n in range(THREADS_PER_WORKER)]
    turns = (each.get_turn(number) for number in range(1, 101) for each in conversations)
    return [time_call(_record_turn, turn, tier)[0] for turn in turns]


def _record_turn(turn: workload.Turn, tier: str) -> None:
    with muniment.record(turn.request, thread=turn.thread, subject=turn.thread, org=tier) as call:
        call.settle(turn.response)


def measure_large_database(home: Path, calls: int) -> None:
    from benchmarks.harness import bulk_data
    from muniment.standalone.embedded.cluster import Cluster

    bulk_data.seed_database(calls)
    storages = [
        sandbox.create_storage("empty"),
        sandbox.Storage(Cluster(home).url, home / "archive"),
    ]
    runners = [Runner(BASELINES["full"], storage) for storage in storages]
    for number in range(20):
        for runner in runners:
            runner.record_conversation(workload.build_conversation(f"scale-{number}"))
    empty, full = (statistics.median(ms for t in r.get_durations() for ms in t) for r in runners)
    for runner in runners:
        runner.finish()
    print_table(
        ["Median ms a turn, empty", f"with {calls:,} calls", "ratio"],
        [[empty, full, format_maximum(full / empty, LARGE_DATABASE_TARGET)]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 4, 16])
    options = parser.parse_args()
    if not (weed := shutil.which("weed")):
        sys.exit("Put SeaweedFS's `weed` on the PATH.")
    home = sandbox.create_installation()
    measure_large_database(home, options.calls)
    measure_concurrent_workers(home, weed, options.processes)


if __name__ == "__main__":
    main()
