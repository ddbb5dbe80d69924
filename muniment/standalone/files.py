"""Creates files atomically, with mode 0600."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from lineage.files import sync_directory


def read_or_create_file(path: Path, text: str) -> str:
    """Return the file's content, first writing `text` if the file does not exist.

    Concurrent callers all get the text of the first.
    """
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file:
            print(text, file=temporary_file, flush=True)
            os.fsync(temporary_file.fileno())
            with suppress(FileExistsError):
                os.link(temporary_file.name, path)
        sync_directory(path.parent)
    return path.read_text().strip()
