"""What a turn costs in time and space, against the floor, the plain ORM baseline and the peers.

Every baseline has its own processes and its own database on one PostgreSQL with default
settings. They are interleaved by thread. Peers are left out unless peers.txt is installed.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.baselines.runner import BASELINES, list_installed_baselines, run_baselines
from benchmarks.harness import chart, sandbox, workload
from benchmarks.harness.report import format_maximum, format_minimum, print_table

# Times as fast as LangGraph: in the first turns, in the last turns, and to read.
TARGETS = {"full": (2, 2.5, 2), "lean": (3, 4, 1)}
DATABASE_TARGET = 3
WINDOW = 10


@dataclass(frozen=True)
class Result:
    first: float
    last: float
    database: float
    files: float
    read: float | None


def measure_baselines(names: list[str], threads: int, turns: int) -> dict[str, Result]:
    sandbox.create_installation()
    conversations = [workload.build_conversation(f"thread-{n}", turns) for n in range(threads)]
    runners = run_baselines(names, conversations, "bench")
    reads: dict[str, list[float | None]] = {name: [] for name in names}
    for conversation in conversations:
        for name, runner in runners.items():
            reads[name] += [
                runner.time_read(conversation, turns - offset) for offset in range(WINDOW)
            ]

    text = sum(conversation.text_bytes for conversation in conversations)
    results = {}
    for name, runner in runners.items():
        database, files = runner.finish()
        results[name] = Result(
            first=median(ms for times in runner.get_durations() for ms in times[:WINDOW]),
            last=median(ms for times in runner.get_durations() for ms in times[-WINDOW:]),
            database=database / text,
            files=files / text,
            read=None if None in reads[name] else median(filter(None, reads[name])),
        )
    return results


def print_results(results: dict[str, Result], turns: int) -> None:
    windows = [f"turns 1-{WINDOW}", f"turns {turns - WINDOW + 1}-{turns}"]
    print_table(
        ["Median ms", *windows, "read one input", "database ÷ text", "files ÷ text"],
        [
            [BASELINES[name].title, r.first, r.last, r.read, r.database, r.files]
            for name, r in results.items()
        ],
    )
    muniment_names = [name for name in results if BASELINES[name].path == "recorder:Muniment"]
    if muniment_names and "delta" in results:
        print_table(
            ["Times as fast as the faster LangGraph", *windows, "read", "database ÷ text"],
            [compare_with_targets(name, results) for name in muniment_names],
        )


def compare_with_targets(name: str, results: dict[str, Result]) -> list[str]:
    result, spec = results[name], BASELINES[name]
    peers = [results[peer] for peer in ("delta", "messages") if peer in results]
    first, last, read = TARGETS[spec.tier]
    return [
        spec.title,
        format_minimum(min(peer.first for peer in peers) / result.first, first),
        format_minimum(min(peer.last for peer in peers) / result.last, last),
        format_minimum((results["delta"].read or 0) / (result.read or 1), read),
        format_maximum(result.database, DATABASE_TARGET),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=list_installed_baselines(), default=list_installed_baselines()
    )
    parser.add_argument("--threads", type=int, default=20)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--chart", type=Path, help="also draw the times into this SVG file")
    options = parser.parse_args()
    results = measure_baselines(options.only, options.threads, options.turns)
    print_results(results, options.turns)
    if options.chart:
        times = {BASELINES[name].title: (r.first, r.last) for name, r in results.items()}
        legend = (f"ms a turn, first {WINDOW} of {options.turns}", f"last {WINDOW}")
        options.chart.write_text(chart.render_paired_bars(times, legend), encoding="utf-8")


if __name__ == "__main__":
    main()
