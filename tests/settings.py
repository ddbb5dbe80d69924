"""The suite's settings: the standalone ones, with a temporary home and database.

Set MUNIMENT_DATABASE_URL to run on another server. Workers of pytest-xdist and other child
processes inherit that variable, and so share the server of the process that started them.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from muniment.standalone import embedded

_home = Path(tempfile.mkdtemp(prefix="muniment-")).resolve()
_owner_pid = os.getpid()


@atexit.register
def _remove_home():
    if os.getpid() == _owner_pid:
        shutil.rmtree(_home, ignore_errors=True)


for _name in (
    "ARCHIVE_URL",
    "CHECKPOINT_URL",
    "PUBLIC_URL",
    "SIGNING_KEY_FILE",
    "TIER",
    "UPSTREAMS",
):
    os.environ.pop(f"MUNIMENT_{_name}", None)
os.environ["MUNIMENT_HOME"] = str(_home)
os.environ["MUNIMENT_SECRET_KEY"] = "for-tests-only-" + "0123456789abcdef" * 3
if not os.environ.get("MUNIMENT_DATABASE_URL"):
    os.environ["MUNIMENT_DATABASE_URL"] = embedded.join(_home).url

from muniment.standalone.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
