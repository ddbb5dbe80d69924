"""Ed25519 keys, the key file, and the signed formats built on them. It needs no database.

The formats are signed notes (c2sp.org/signed-note), byte for byte as Go's `note` package writes
them, checkpoints (c2sp.org/tlog-checkpoint) and inclusion proofs (c2sp.org/tlog-proof).
"""

import os
import re
import secrets
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from archive.seals import merkle
from lineage.conf import get_setting
from lineage.exceptions import Error
from lineage.files import sync_directory

PRIVATE_KEY_PREFIX = "PRIVATE+KEY+"
NOT_CONFIGURED_MESSAGE = (
    'Nothing is being sealed: set MUNIMENT["SIGNING_KEY_FILE"] to a private path,'
    " and make a key there with `muniment seal --new-key`."
)

_ED25519_ALGORITHM_ID = b"\1"
_KEY_ID_BYTES = 4
_MAX_SIGNATURES = 100

_KEY_PATTERN = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE_PATTERN = re.compile(r"— ([^\s+]+) (\S+)")
_FORBIDDEN_CHARACTER = re.compile("[\0-\t\v-\x1f\ud800-\udfff]")
_NUMBER = "(0|[1-9][0-9]{0,18})"
_TREE_HEAD_PATTERN = re.compile(rf"(.+)\n{_NUMBER}\n(\S{{44}})\n(?:complete (\S+)\n)?")
_PROOF_PATTERN = re.compile(
    rf"c2sp\.org/tlog-proof@v1\nextra (\S+)\nindex {_NUMBER}\n((?:\S+\n)*)\n"
)


class VerificationError(Error):
    """A key, note or proof is malformed, or has no valid signature by a trusted key."""


class NoSigningKey(Error):
    """The key file is not configured or not usable. Recording and erasure work without it."""


@dataclass(frozen=True)
class PublicKey:
    name: str
    raw: bytes

    @classmethod
    def parse(cls, serialized: str) -> Self:
        name, key_id, raw = _parse_key(serialized)
        key = cls(name, raw)
        if key.id != key_id:
            raise VerificationError("The public key is mistyped: it does not match its own id.")
        return key

    @cached_property
    def id(self) -> bytes:
        digest = sha256(self.name.encode() + b"\n" + _ED25519_ALGORITHM_ID + self.raw).digest()
        return digest[:_KEY_ID_BYTES]

    def __str__(self) -> str:
        return _serialize_key(self.name, self.id, self.raw)

    def is_valid_signature(self, text: str, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, text.encode())
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class SigningKey:
    name: str
    seed: bytes = field(repr=False)

    @classmethod
    def generate(cls, name: str = "") -> Self:
        return cls(name or f"muniment/{secrets.token_hex(8)}", secrets.token_bytes(32))

    @classmethod
    def parse(cls, serialized: str) -> Self:
        name, key_id, seed = _parse_key(serialized.removeprefix(PRIVATE_KEY_PREFIX))
        key = cls(name, seed)
        if key.public_key.id != key_id:
            raise VerificationError("The signing key is mistyped: it does not match its own id.")
        return key

    @cached_property
    def public_key(self) -> PublicKey:
        return PublicKey(self.name, self._private_key.public_key().public_bytes_raw())

    @property
    def serialized(self) -> str:
        return PRIVATE_KEY_PREFIX + _serialize_key(self.name, self.public_key.id, self.seed)

    def sign(self, text: str) -> str:
        """Return a signed note: `text`, a blank line and the signature line."""
        if not text.endswith("\n") or _FORBIDDEN_CHARACTER.search(text):
            raise ValueError("`text` must end with a newline and have no other control character.")
        signature = self.public_key.id + self._private_key.sign(text.encode())
        return f"{text}\n— {self.name} {_to_base64(signature)}\n"

    @cached_property
    def _private_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.seed)


@dataclass(frozen=True)
class Keyring:
    """The contents of the key file: one signing key, and the public keys of its predecessors."""

    signing_key: SigningKey
    retired_keys: tuple[PublicKey, ...] = ()

    @property
    def trusted_keys(self) -> tuple[PublicKey, ...]:
        return (self.signing_key.public_key, *self.retired_keys)


@dataclass(frozen=True)
class TreeHead:
    """The signed text of a checkpoint."""

    origin: str
    size: int
    root: bytes
    complete_at: datetime | None = None
    """Every record committed by this time is in the tree. It is the extension line `complete`."""

    @classmethod
    def from_note(cls, note: str, trusted_keys: Iterable[PublicKey]) -> Self:
        """Verify and parse a checkpoint, or raise `VerificationError`."""
        if not (match := _TREE_HEAD_PATTERN.fullmatch(verify_note(note, trusted_keys))):
            raise VerificationError("It is not a checkpoint.")
        complete_at = datetime.fromisoformat(match[4]) if match[4] else None
        return cls(match[1], int(match[2]), _from_base64(match[3]), complete_at)

    @property
    def text(self) -> str:
        extension = f"complete {format_timestamp(self.complete_at)}\n" if self.complete_at else ""
        return f"{self.origin}\n{self.size}\n{_to_base64(self.root)}\n{extension}"

    def matches(self, tree: merkle.Tree) -> bool:
        return (self.size, self.root) == (tree.size, tree.root)


@dataclass(frozen=True)
class InclusionProof:
    """The audit path from the leaf at `index` to the root that `checkpoint` signs."""

    extra: bytes
    index: int
    path: tuple[bytes, ...]
    checkpoint: str

    @classmethod
    def parse(cls, serialized: str) -> Self:
        if not (match := _PROOF_PATTERN.match(serialized)):
            raise VerificationError("It is not a proof of inclusion.")
        path = tuple(map(_from_base64, match[3].split()))
        return cls(_from_base64(match[1]), int(match[2]), path, serialized[match.end() :])

    def __str__(self) -> str:
        header = f"c2sp.org/tlog-proof@v1\nextra {_to_base64(self.extra)}\nindex {self.index}"
        return "\n".join([header, *map(_to_base64, self.path), "", self.checkpoint])

    def verify(self, leaf_data: bytes, trusted_keys: Iterable[PublicKey]) -> TreeHead:
        """Return the head of the tree that includes `leaf_data`, or raise `VerificationError`."""
        head = TreeHead.from_note(self.checkpoint, trusted_keys)
        leaf_hash = merkle.hash_leaf(leaf_data)
        if not merkle.verify_inclusion(head.root, head.size, self.index, leaf_hash, self.path):
            raise VerificationError("Its leaf is not in the signed tree.")
        return head


def verify_note(note: str, trusted_keys: Iterable[PublicKey]) -> str:
    """Return the text of a note that one of `trusted_keys` signed, or raise `VerificationError`.

    Signatures by other keys are ignored.
    """
    text, separator, signature_block = note.rpartition("\n\n")
    matches = [_SIGNATURE_PATTERN.fullmatch(line) for line in signature_block.split("\n")[:-1]]
    is_well_formed = separator and note.endswith("\n") and not _FORBIDDEN_CHARACTER.search(note)
    if not (is_well_formed and 0 < len(matches) <= _MAX_SIGNATURES and all(matches)):
        raise VerificationError("It is not a signed note.")
    text += "\n"
    keys = {(key.name, key.id): key for key in trusted_keys}
    results = []
    for match in filter(None, matches):
        signature = _from_base64(match[2])
        if key := keys.get((match[1], signature[:_KEY_ID_BYTES])):
            results.append(key.is_valid_signature(text, signature[_KEY_ID_BYTES:]))
    if not results:
        raise VerificationError("No trusted key signed it.")
    if not all(results):
        raise VerificationError("It was changed after it was signed.")
    return text


def load_keyring() -> Keyring:
    """Read the key file, or raise `NoSigningKey`."""
    path = _get_key_file_path()
    signing_keys, retired_keys = [], []
    try:
        for line in path.read_text(encoding="utf-8-sig", errors="replace").split():
            if line.startswith(PRIVATE_KEY_PREFIX):
                signing_keys.append(SigningKey.parse(line))
            else:
                retired_keys.append(PublicKey.parse(line))
    except FileNotFoundError:
        raise NoSigningKey(
            f"Nothing is being sealed: there is no signing key at {path}."
            " Put it there, or make one with `muniment seal --new-key`."
        ) from None
    except OSError as error:
        raise NoSigningKey(f"The signing key {path} cannot be read: {error.strerror}.") from None
    except VerificationError as error:
        raise NoSigningKey(f"The key file {path} is damaged. {error}") from None
    if (key_count := len(signing_keys)) != 1:
        raise NoSigningKey(f"The key file {path} must hold one private key, not {key_count}.")
    return Keyring(signing_keys[0], tuple(retired_keys))


def rotate_signing_key() -> Keyring:
    """Write a new signing key to the key file, keeping only the public half of any previous one."""
    path = _get_key_file_path().resolve()
    if path.exists():
        previous = load_keyring()
        keyring = Keyring(SigningKey.generate(previous.signing_key.name), previous.trusted_keys)
    else:
        keyring = Keyring(SigningKey.generate())
    _write_key_file(path, keyring)
    return keyring


def format_timestamp(timestamp: datetime) -> str:
    """Return ISO 8601 in UTC, so that signed text does not depend on the project's time zone."""
    return timestamp.astimezone(UTC).isoformat()


def _get_key_file_path() -> Path:
    if not (path := get_setting("SIGNING_KEY_FILE")):
        raise NoSigningKey(NOT_CONFIGURED_MESSAGE)
    return Path(path)


def _write_key_file(path: Path, keyring: Keyring) -> None:
    """Replace the file atomically, with mode 0600, and fsync it before the key signs anything."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        for key in (keyring.signing_key.serialized, *keyring.retired_keys):
            file.write(f"{key}\n")
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
    sync_directory(path.parent)


def _parse_key(serialized: str) -> tuple[str, bytes, bytes]:
    """Return a key's name, id and raw bytes."""
    match = _KEY_PATTERN.fullmatch(serialized.strip())
    if not match or not (data := _from_base64(match[3])).startswith(_ED25519_ALGORITHM_ID):
        raise VerificationError(
            "A key must be an Ed25519 key that looks like NAME+1a2b3c4d+BASE64."
        )
    return match[1], bytes.fromhex(match[2]), data.removeprefix(_ED25519_ALGORITHM_ID)


def _serialize_key(name: str, key_id: bytes, raw: bytes) -> str:
    return f"{name}+{key_id.hex()}+{_to_base64(_ED25519_ALGORITHM_ID + raw)}"


def _to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def _from_base64(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise VerificationError("It holds malformed base64.") from None
