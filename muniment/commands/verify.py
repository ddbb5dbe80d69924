from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.db import DatabaseError

from archive.models import Finding
from archive.seals.bundles.verifier import verify_bundle
from archive.seals.log import LeafEntry, SealIntegrityError, describe_entry
from archive.seals.signing import PRIVATE_KEY_PREFIX, PublicKey, format_timestamp
from archive.seals.verification import verify_records
from lineage.db import connections
from lineage.exceptions import InvalidRequest
from muniment.commands._base import Options, Subcommand, add_json_argument


class Command(Subcommand):
    help = """
        Check the database and the archive against their seals, or check an evidence bundle.

        It exits with 1 if anything is altered, missing, planted, rolled back or unguarded. Checking
        a bundle needs no database.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bundle", nargs="?", type=Path, help="a bundle's ZIP file or directory")
        parser.add_argument(
            "--key",
            action="append",
            default=[],
            metavar="PUBLIC_KEY",
            help="a key to trust, or a file of them (default, except for a bundle: the key file's)",
        )
        add_json_argument(parser)

    def requires_database(self, options: Options) -> bool:
        return options["bundle"] is None

    def handle(self, *, bundle: Path | None, **options: Any) -> None:
        trusted_keys = [key for argument in options["key"] for key in _read_public_keys(argument)]
        if bundle:
            self._verify_bundle(bundle, trusted_keys)
        else:
            self._verify_records(trusted_keys)

    def _verify_bundle(self, path: Path, trusted_keys: list[PublicKey]) -> None:
        if not trusted_keys:
            raise InvalidRequest(
                "Give the public key with --key. A bundle cannot vouch for itself."
            )
        report = verify_bundle(path, trusted_keys)
        data = {
            "ok": not report.findings,
            "sealed": [_serialize_entry(entry) for entry in report.entries],
            "findings": report.findings,
        }
        lines = report.findings or ["The bundle is intact.", *map(_format_entry, report.entries)]
        self.write_result(data, "\n".join(lines))
        if report.findings:
            raise SealIntegrityError("The bundle cannot be trusted with this key.")

    def _verify_records(self, trusted_keys: list[PublicKey]) -> None:
        report = verify_records(
            trusted_keys, lambda stage, total: self.create_progress_bar(desc=stage, total=total)
        )
        run, lines = report.verification, [_format_finding(finding) for finding in report.findings]
        if run.unlisted:
            lines.append(f"Further problems, not listed: {run.unlisted:,}.")
        lines.append(
            f"Checked {run.leaves:,} leaves, {run.calls:,} calls and {run.objects_read:,} objects."
        )
        if not report.has_damage:
            lines.append("No damage found.")
        try:
            report.save()
        except DatabaseError as error:  # An auditor's role may be read-only.
            cause = connections.describe_database_error(error)
            lines.append(f"The console will not show this result: {cause}.")
        data = {
            "ok": not report.has_damage,
            "leaves": run.leaves,
            "calls": run.calls,
            "objects": run.objects_read,
            "findings": [_serialize_finding(finding) for finding in report.findings],
            "unlisted": run.unlisted,
        }
        self.write_result(data, "\n".join(lines))
        if report.has_damage:
            raise SealIntegrityError("The records are damaged.")


def _read_public_keys(argument: str) -> list[PublicKey]:
    """Parse a value of --key, which is either public keys or the path of a file of them."""
    path = Path(argument)
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else argument
    if PRIVATE_KEY_PREFIX in text:
        raise InvalidRequest("That is a private key. `muniment seal --public-key` prints its half.")
    return [PublicKey.parse(key) for key in text.split() or [""]]


def _serialize_entry(entry: LeafEntry) -> dict[str, Any]:
    return {
        "kind": entry.kind,
        "record": describe_entry(entry),
        "sealed_at": entry.sealed_at,
        "late": entry.late,
    }


def _format_entry(entry: LeafEntry) -> str:
    warning = ", long after the time that it claims" if entry.late else ""
    return f"Sealed at {format_timestamp(entry.sealed_at)}{warning}: {describe_entry(entry)}"


def _serialize_finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "problem": finding.problem,
        "first": finding.first,
        "count": finding.count,
        "organization_id": finding.organization_id,
        "owner": finding.owner,
        "excusable": finding.excusable,
    }


def _format_finding(finding: Finding) -> str:
    if finding.excusable:
        return f"{finding} (to accept: muniment seal --sign-off {finding.owner})"
    if finding.owner and finding.is_damage:
        return f"{finding} (in {finding.owner})"
    return str(finding)
