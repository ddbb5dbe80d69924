"""The secrets that are generated into the home on the first start."""

import os
from secrets import token_urlsafe

from muniment.standalone import environment, files
lazy from archive.seals.signing import SigningKey


def generate_missing() -> None:
    home = environment.get_home()
    has_secret_key = bool(os.environ.get("MUNIMENT_SECRET_KEY"))
    if not has_secret_key:
        files.read_or_create_file(home / "secret-key", token_urlsafe(48))

    # One of several machines on a shared server must not generate a signing key of its own.
    is_single_machine = environment.is_embedded() or not has_secret_key
    signing_key = environment.get_signing_key_path()
    if is_single_machine and signing_key == home / "signing-key" and not signing_key.exists():
        files.read_or_create_file(signing_key, SigningKey.generate().serialized)
