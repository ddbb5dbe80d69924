"""What a turn costs on other shapes of conversation: real ones, a very long one, and with images.

The real ones come from MUNIMENT_TEST_DATA, and are left out without it.
"""

import argparse
import base64
import json
import os
import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.baselines.runner import BASELINES, list_installed_baselines, run_baselines
from benchmarks.harness import sandbox, workload
from benchmarks.harness.report import print_table
from benchmarks.harness.workload import Conversation

IMAGE_BYTES = 5 * 2**20


def load_real_conversations(directory: Path) -> Iterator[Conversation]:
    """Yield them as plain turns, which every baseline takes. Tool results become user text."""
    for name in ("support", "agent", "multilingual"):
        with (directory / f"{name}.jsonl").open(encoding="utf-8") as lines:
            for number, line in enumerate(lines):
                messages = _merge_into_alternating_roles(json.loads(line)["messages"])
                if len(messages) > 2:
                    yield Conversation(f"{name}-{number}", messages)


def _merge_into_alternating_roles(messages: list[dict[str, Any]]) -> list[dict[str, str]]:
    system_message = (
        messages.pop(0) if messages[0]["role"] == "system" else {"role": "system", "content": "."}
    )
    turns = [
        {
            "role": "assistant" if replying else "user",
            "content": "\n".join(
                m.get("content") or json.dumps(m.get("tool_calls")) for m in group
            ),
        }
        for replying, group in groupby(messages, lambda message: message["role"] == "assistant")
    ]
    turns = turns[turns[0]["role"] == "assistant" :]
    return [system_message, *turns[: len(turns) // 2 * 2]]


def build_image_conversation() -> Conversation:
    conversation = workload.build_conversation("image", 30)
    image = base64.b64encode(random.Random(0).randbytes(IMAGE_BYTES)).decode()
    first: dict[str, Any] = conversation.messages[1]
    first["content"] = [
        {"type": "text", "text": first["content"]},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
    ]
    return conversation


def main() -> None:
    names = [
        name
        for name in list_installed_baselines()
        if name != "floor" and BASELINES[name].workers == 1
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    names = parser.parse_args().only

    shapes = {
        "1,000 turns": [workload.build_conversation("long", 1000)],
        "5 MB image, 30 turns": [build_image_conversation()],
    }
    if directory := os.environ.get("MUNIMENT_TEST_DATA"):
        shapes["Real conversations"] = list(load_real_conversations(Path(directory)))

    sandbox.create_installation()
    rows: dict[str, list[object]] = {name: [BASELINES[name].title] for name in names}
    for number, conversations in enumerate(shapes.values()):
        for name, runner in run_baselines(names, conversations, f"shape{number}").items():
            database, _ = runner.finish()
            rows[name] += [
                mean(ms for times in runner.get_durations() for ms in times),
                database / 1e6,
            ]
    columns = [title for shape in shapes for title in (f"{shape}: mean ms", "database MB")]
    print_table(["", *columns], rows.values())


if __name__ == "__main__":
    main()
