"""Verifies everything that was sealed, page by page, alongside recording, sealing and erasure."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from django.utils import timezone
from tqdm import tqdm

from archive.models import Finding, Verification
from archive.seals.signing import PublicKey, load_keyring
from archive.seals.verification.calls import check_calls
from archive.seals.verification.findings import FindingCollector
from archive.seals.verification.leaves import check_disposals, check_leaves, check_unsealed_records
from archive.seals.verification.tree import check_tree
from archive.seals.verification.triggers import check_triggers
from lineage.db.connections import independent_transaction
from lineage.models import Attempt


class ProgressBar(Protocol):
    def update(self, increment: int, /) -> object: ...


ProgressBarFactory = Callable[[str, int | None], AbstractContextManager[ProgressBar]]
"""Takes the name of a stage and its total, if that is known."""


@dataclass(frozen=True)
class VerificationReport:
    verification: Verification
    findings: list[Finding]

    @property
    def has_damage(self) -> bool:
        return any(finding.is_damage for finding in self.findings)

    def save(self) -> None:
        """Store the result, for the console to show."""
        with independent_transaction():
            self.verification.save()
            for finding in self.findings:
                finding.verification = self.verification
            Finding.objects.bulk_create(self.findings)


def verify_records(
    trusted_keys: Sequence[PublicKey] = (),
    create_progress_bar: ProgressBarFactory = lambda stage, total: tqdm(disable=True),
) -> VerificationReport:
    """Run every check, writing nothing. `trusted_keys` defaults to those of the key file."""
    trusted_keys = tuple(trusted_keys) or load_keyring().trusted_keys
    findings, started_at = FindingCollector(), timezone.now()
    check_triggers(findings)
    with create_progress_bar("Checking the tree", None) as bar:
        head = check_tree(findings, trusted_keys, bar.update)
    leaf_count = head.size if head else 0
    with create_progress_bar("Checking records", leaf_count) as bar:
        check_leaves(findings, trusted_keys, leaf_count, bar.update)
    check_disposals(findings, trusted_keys)
    check_unsealed_records(findings, head.complete_at if head else None)
    with create_progress_bar("Rebuilding calls", Attempt.objects.count()) as bar:
        call_count, object_count = check_calls(findings, bar.update)
    verification = Verification(
        started_at=started_at,
        leaves=leaf_count,
        calls=call_count,
        objects_read=object_count,
        unlisted=findings.unlisted_count,
    )
    return VerificationReport(verification, findings.to_list())
