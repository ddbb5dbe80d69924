"""Where the embedded database keeps its files, and how a client reaches it."""

import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from lineage.exceptions import Error

DATABASE = USER = "muniment"
SOCKET = ".s.PGSQL.5432"
MAX_SOCKET_PATH_BYTES = 103  # On macOS. Linux allows four more.
# Processes of every release that share a home must lock the same file.
SUPERVISOR_LOCK = "keeper"


@dataclass(frozen=True)
class Cluster:
    home: Path

    @property
    def directory(self) -> Path:
        return self.home / "postgres"

    @property
    def data(self) -> Path:
        return self.directory / "data"

    @property
    def log(self) -> Path:
        return self.directory / "server.log"

    def get_lock_path(self, name: str) -> Path:
        return self.directory / f"{name}.lock"

    @property
    def host(self) -> Path:
        """The socket's directory, or a link to it if libpq could not take the real path."""
        path = os.fsencode(self.data / SOCKET)
        is_usable = len(path) <= MAX_SOCKET_PATH_BYTES and path.isascii() and b"," not in path
        return self.data if is_usable else self.get_runtime_path("socket")

    @property
    def url(self) -> str:
        return f"postgresql://{USER}@{quote(str(self.host), safe='')}:5432/{DATABASE}"

    def get_runtime_path(self, name: str) -> Path:
        """Return a short path outside the home. It is the same in every process."""
        digest = hashlib.sha256(os.fsencode(self.home)).hexdigest()[:16]
        return Path(f"/var/tmp/muniment-{os.geteuid()}/{digest}-{name}")

    def claim_runtime_path(self, name: str) -> Path:
        """Return `get_runtime_path(name)` once its directory exists and is safe to use."""
        parent = self.get_runtime_path(name).parent
        with suppress(FileExistsError):
            parent.mkdir(mode=0o700)
            parent.chmod(0o711)
        status = parent.lstat()
        if (
            status.st_uid != os.geteuid()
            or status.st_mode & 0o022
            or not stat.S_ISDIR(status.st_mode)
        ):
            raise Error(f"{parent} must be a directory that only this user can change.")
        return self.get_runtime_path(name)

    def prepare(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        if self.directory.stat().st_uid != os.geteuid():
            raise Error(f"{self.directory} belongs to another user, so run Muniment as that user.")
        for name in ("control", SUPERVISOR_LOCK, "migrate", "users"):
            self.get_lock_path(name).touch()

    def link_socket(self) -> None:
        if self.host != self.data:
            with suppress(FileExistsError):
                self.claim_runtime_path("socket").symlink_to(self.data)
