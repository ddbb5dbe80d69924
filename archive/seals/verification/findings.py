"""What every check shares: a bounded collector of findings, and a consistent database view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from uuid import UUID

from django.db import connection, transaction

from archive.models import Finding

MAX_LISTED_FINDINGS = 1000

ProgressCallback = Callable[[int], object]
"""Takes the number of items checked since its last call."""


class Problem(NamedTuple):
    kind: Finding.Kind
    text: str
    """Stored in `Finding.problem`, and shown in the console."""
    excusable: bool = False


class FindingCollector:
    """Keeps one counted finding per problem and owner, up to `MAX_LISTED_FINDINGS`."""

    def __init__(self) -> None:
        self.unlisted_count = 0
        self._findings: dict[tuple[Problem, UUID | None], Finding] = {}

    def add(
        self,
        problem: Problem,
        description: str,
        organization_id: UUID | None = None,
        owner: UUID | None = None,
        count: int = 1,
    ) -> None:
        """Count `problem`. Only the first `description` of an affected item is kept."""
        if finding := self._findings.get((problem, owner)):
            finding.count += count
            return
        finding = Finding(
            kind=problem.kind.value,
            problem=problem.text,
            excusable=problem.excusable,
            first=description,
            count=count,
            organization_id=organization_id,
            owner=owner,
        )
        if len(self._findings) < MAX_LISTED_FINDINGS or not finding.is_damage:
            self._findings[problem, owner] = finding
        else:
            self.unlisted_count += count

    def to_list(self) -> list[Finding]:
        """Return the findings, damage first."""
        return sorted(self._findings.values(), key=lambda finding: not finding.is_damage)


@contextmanager
def repeatable_read_transaction() -> Iterator[None]:
    """Read from one snapshot, so that a deletion and its disposal are both visible or neither is.

    Inside a caller's transaction, that transaction's isolation level applies.
    """
    is_outermost = not connection.in_atomic_block
    with transaction.atomic():
        if is_outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield
