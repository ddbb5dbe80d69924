import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import Any
from uuid import UUID

from archive.evidence import evidence
from archive.models import Access, Receipt
from archive.seals import signing
from archive.seals.bundles.builder import build_call_bundle, build_receipt_bundle
from lineage.exceptions import InvalidRequest, Unavailable
from lineage.identifiers import parse_call_id
from lineage.models import Attempt
from muniment.commands._base import (
    Options,
    Subcommand,
    add_json_argument,
    add_org_argument,
    add_purpose_argument,
    create_private_file,
    get_actor,
)


class Command(Subcommand):
    help = """
        Write the evidence bundle of a call or an erasure's receipt, for somebody else to check.

        They check it with `muniment verify FILE.zip --key PUBLIC_KEY`.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("id", help="the id of a call or a receipt")
        parser.add_argument("--out", type=Path, metavar="FILE.zip", help="default: evidence-ID.zip")
        add_purpose_argument(parser, Access.Purpose.DISPUTE)
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, **options: Any) -> None:
        record_id = parse_call_id(options["id"])
        public_key = signing.load_keyring().signing_key.public_key
        path = options["out"] or Path(f"evidence-{record_id}.zip")
        if path.exists():
            raise InvalidRequest(f"{path} exists already. Choose another name with --out.")
        with create_private_file(path) as file:
            file.write(_build_bundle(record_id, options))
        self.write_result(
            {"file": str(path), "public_key": str(public_key)},
            f"Wrote {path}. To check it:\n"
            f"muniment verify {shlex.quote(str(path))} --key {public_key}",
        )


def _build_bundle(record_id: UUID, options: Options) -> bytes:
    lookup = {"id": record_id} | ({"organization__slug": options["org"]} if options["org"] else {})
    if receipt := Receipt.objects.filter(**lookup).first():
        return build_receipt_bundle(receipt)
    if not Attempt.objects.filter(**lookup).exists():
        raise Unavailable("No call or receipt has this id. A call may have been erased or expired.")
    by, purpose = get_actor(options), options["purpose"]
    return build_call_bundle(
        evidence(record_id, by=by, purpose=purpose, action=Access.Action.EXPORT)
    )
