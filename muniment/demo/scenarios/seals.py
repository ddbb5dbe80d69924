"""Seals the demo and verifies it, so that the console has a result to show."""

from contextlib import suppress

from archive.models import Verification
from archive.seals.sealing import seal_records
from archive.seals.signing import NoSigningKey
from archive.seals.verification import verify_records
from lineage.models import Attempt


def seal_existing_records() -> None:
    """Seal existing records normally, so that `backdated=True` applies only to the demo's."""
    if Attempt.objects.exists():
        with suppress(NoSigningKey):
            seal_records()


def run_scenario() -> None:
    with suppress(NoSigningKey):  # The console's page reports the missing key.
        seal_records(backdated=True)
        if not Verification.objects.exists():
            verify_records().save()
