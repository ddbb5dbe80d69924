"""A log of what Muniment acknowledged to the workers, in a file that no fault touches."""

import json
import os
from pathlib import Path


def _get_path():
    return Path(os.environ["MUNIMENT_HOME"], "journal")


def log_event(event, **facts):
    """One appending write, so that a killed worker leaves a whole line or none."""
    descriptor = os.open(_get_path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps({"event": event, **facts}, default=str).encode() + b"\n")
    os.close(descriptor)


def read_events():
    return [json.loads(line) for line in _get_path().read_text().splitlines()]
