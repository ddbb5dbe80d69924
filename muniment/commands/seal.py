from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from archive.models import Disposal
from archive.seals import log, recovery, sealing, signing
from lineage.exceptions import InvalidRequest
from muniment.commands._base import (
    Options,
    Subcommand,
    add_by_argument,
    add_json_argument,
    get_actor,
)


class Command(Subcommand):
    help = """
        Seal every record that has no seal yet, or look after the log and its key.

        Upkeep seals too, about once a minute.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        action = parser.add_mutually_exclusive_group()
        action.add_argument(
            "--public-key", action="store_true", help="print the key to verify with"
        )
        action.add_argument("--new-key", action="store_true", help="make or rotate the signing key")
        action.add_argument(
            "--recover",
            action="store_true",
            help="after restoring a backup, put the log back from its copy outside the database",
        )
        action.add_argument(
            "--sign-off",
            nargs="+",
            metavar="ID",
            help="accept what is missing or planted under these ids from `verify`, or under `all`",
        )
        reasons = [ground.value for ground in Disposal.SIGN_OFFS]
        parser.add_argument("--reason", choices=reasons, help="why you are signing it off")
        add_by_argument(parser)
        add_json_argument(parser)

    def handle(self, **options: Any) -> None:
        if options["public_key"]:
            self._write_public_keys(signing.load_keyring())
        elif options["new_key"]:
            self._write_public_keys(signing.rotate_signing_key())
        elif options["recover"]:
            self._recover_log()
        elif options["sign_off"]:
            self._sign_off_findings(options)
        else:
            self._seal_records()

    def _write_public_keys(self, keyring: signing.Keyring) -> None:
        public_key = str(keyring.signing_key.public_key)
        retired_keys = [str(key) for key in keyring.retired_keys]
        self.write_result({"public_key": public_key, "retired": retired_keys}, public_key)

    def _recover_log(self) -> None:
        leaf_count = recovery.recover_log()
        advice = "Run `muniment verify` to see which records are missing."
        self.write_result({"restored": leaf_count}, f"Leaves restored: {leaf_count:,}. {advice}")

    def _sign_off_findings(self, options: Options) -> None:
        ids, reason = options["sign_off"], options["reason"]
        if not reason:
            raise InvalidRequest("Say why with --reason: intended, restore or incident.")
        try:
            owner_ids = None if ids == ["all"] else list(map(UUID, ids))
        except ValueError:
            raise InvalidRequest("--sign-off takes ids that `verify` printed, or `all`.") from None
        record_count = recovery.sign_off_findings(owner_ids, ground=reason, by=get_actor(options))
        if not record_count:
            raise InvalidRequest(
                "Nothing matched: there is no finding there that can be signed off."
            )
        self.write_result({"signed_off": record_count}, f"Records signed off: {record_count:,}.")

    def _seal_records(self) -> None:
        record_count = 0
        with self.create_progress_bar(desc="Sealing", unit=" records") as bar:
            for batch_size in sealing.seal_in_batches():
                record_count += batch_size
                bar.update(batch_size)
        checkpoint = log.get_latest_checkpoint()
        size, note = (checkpoint.size, checkpoint.note) if checkpoint else (0, None)
        self.write_result(
            {"sealed": record_count, "size": size, "checkpoint": note},
            f"Records sealed: {record_count:,}. Leaves in the log: {size:,}.",
        )
