"""How fast `muniment import` takes each kind of file, and how its memory grows with the file.

It runs the real command, and the time includes its start. Pass --megabytes 1000 for a long run.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.harness import sandbox, workload
from benchmarks.harness.report import format_minimum, print_table
from benchmarks.harness.timing import time_call

TARGET = 20_000
TURNS = 10
SHORT_BYTES = 100
SHORT_THREADS_PER_MEGABYTE = 500
"""That is, for each megabyte of the other files, so that all take about as long."""
# A child's peak memory starts at its parent's, so the parent has to be a small one.
MEASURE_PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""

Messages = list[dict[str, str]]


def generate_conversations(megabytes: float, name: str) -> Iterator[tuple[str, Messages]]:
    rng = random.Random(name)
    sizes = {"user": workload.QUESTION_BYTES, "assistant": workload.REPLY_BYTES}
    texts = {
        role: [workload.generate_text(size, rng) for _ in range(2000)]
        for role, size in sizes.items()
    }
    for number in range(int(megabytes * 1e6 / TURNS / sum(sizes.values()))):
        roles = [*sizes] * TURNS
        yield f"{name}-{number}", [{"role": r, "content": rng.choice(texts[r])} for r in roles]


def write_lines(path: Path, megabytes: float) -> None:
    """Write JSON Lines without ids, which is the harder case."""
    with path.open("w") as file:
        for key, messages in generate_conversations(megabytes, path.name):
            print(json.dumps({"user_id": key, "messages": messages}), file=file)


def write_short(path: Path, megabytes: float) -> None:
    """Write threads of one short exchange, where the cost per thread dominates."""
    rng = random.Random(path.name)
    texts = [workload.generate_text(SHORT_BYTES, rng) for _ in range(2000)]
    roles = ("system", "user", "assistant")
    with path.open("w") as file:
        for _ in range(int(megabytes * SHORT_THREADS_PER_MEGABYTE)):
            messages = [{"role": role, "content": rng.choice(texts)} for role in roles]
            print(json.dumps({"messages": messages}), file=file)


def write_table(path: Path, megabytes: float) -> None:
    ids = count(1)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "conversation_id", "user_id", "role", "content", "created_at"])
        for key, messages in generate_conversations(megabytes, path.name):
            for message in messages:
                writer.writerow([next(ids), key, key, *message.values(), "2025-03-14 09:30:00+00"])


def write_export(path: Path, megabytes: float) -> None:
    with path.open("w") as file:
        for number, (key, messages) in enumerate(generate_conversations(megabytes, path.name)):
            mapping = {str(n): build_node(n, message) for n, message in enumerate(messages)}
            file.write(("," if number else "[") + json.dumps({"id": key, "mapping": mapping}))
        file.write("]")


def build_node(number: int, message: dict[str, str]) -> dict[str, Any]:
    content = {"content_type": "text", "parts": [message["content"]]}
    node_message = {
        "author": {"role": message["role"]},
        "create_time": 1.7e9 + number,
        "content": content,
    }
    return {"message": node_message, "parent": str(number - 1) if number else None}


def run_import(path: Path) -> tuple[int, float]:
    """Return the number of messages that the command added, and its peak memory in MB."""
    command = [sys.executable, "-m", "muniment", "import", str(path), "--subject", "me", "--json"]
    output = subprocess.check_output(
        [sys.executable, "-c", MEASURE_PEAK_MEMORY, *command], text=True
    )
    report, _, kilobytes = output.rstrip().rpartition("\n")
    return json.loads(report)["messages"], int(kilobytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    size = parser.parse_args().megabytes
    home, rows = sandbox.create_installation(), []
    writers = {"JSON Lines": write_lines, "CSV": write_table, "ChatGPT export": write_export}
    writers["JSON Lines, 3 short messages a thread"] = write_short
    for number, (kind, write) in enumerate(writers.items()):
        small, large = home / f"small-{number}", home / f"large-{number}"
        write(small, size / 10)
        write(large, size)
        _, small_peak = run_import(small)
        elapsed, (messages, peak) = time_call(run_import, large)
        speed = format_minimum(messages / elapsed * 1000, TARGET)
        rows.append([kind, large.stat().st_size / 1e6, speed, peak, peak / small_peak])
        large.unlink()
    print_table(["File", "MB", "messages a second", "peak MB", "÷ peak at a tenth the size"], rows)


if __name__ == "__main__":
    main()
