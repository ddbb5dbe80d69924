"""Snapshots, which list the messages of a call's input by sequence number."""

from collections.abc import Iterable
from uuid import UUID, uuid7

import pgtrigger
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

from lineage.db.pool import Connection
from lineage.fields import (
    CascadeConstraint,
    IntegerArrayField,
    OwnerForeignKey,
    ReferenceForeignKey,
)
from lineage.models.messages import Message
from lineage.models.threads import Thread
from lineage.ranges import iter_ranges
from lineage.triggers import Rule, kept_with, refuse

MAX_MEMBERS = 256

_CHAINS_SQL = """
    SELECT snapshot.id, link.runs
    FROM unnest(%s::uuid[]) snapshot (id), lineage_chain(snapshot.id) WITH ORDINALITY link
    ORDER BY link.ordinality
"""


class Snapshot(models.Model):
    """One row holds all of its members, so a snapshot is never partial and never grows."""

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    thread = OwnerForeignKey(Thread, related_name="snapshots")
    continues = ReferenceForeignKey("self", null=True, blank=True, related_name="+")
    runs = IntegerArrayField(help_text="The first and last sequence number of each run of members.")

    class Meta:
        constraints = [CascadeConstraint(field="thread", name="snapshot_goes_with_thread")]
        triggers = [
            Rule(
                name="members_exist_and_freeze",
                operation=pgtrigger.Insert,
                declare=[("size", "bigint := 0"), ("highest", "int := 0"), ("present", "int := 0")],
                func=f"""
                    FOR i IN 1 .. cardinality(NEW.runs) BY 2 LOOP
                        IF (NEW.runs[i] <= NEW.runs[i + 1]) IS NOT TRUE THEN
                            {refuse("a run needs a first and a last member, in order")}
                        END IF;
                        size := size + NEW.runs[i + 1] - NEW.runs[i] + 1;
                        highest := greatest(highest, NEW.runs[i + 1]);
                    END LOOP;
                    IF size > {MAX_MEMBERS} THEN
                        {refuse(f"a snapshot has at most {MAX_MEMBERS} members")}
                    END IF;

                    UPDATE lineage_thread SET frozen_through = highest
                    WHERE id = NEW.thread_id AND frozen_through < highest;

                    FOR i IN 1 .. cardinality(NEW.runs) BY 2 LOOP
                        SELECT present + count(*) INTO present FROM lineage_message
                        WHERE thread_id = NEW.thread_id
                            AND seq BETWEEN NEW.runs[i] AND NEW.runs[i + 1];
                    END LOOP;
                    IF present <> size THEN
                        {refuse("every member must be a message of the same thread")}
                    END IF;

                    IF NEW.continues_id IS NOT NULL THEN
                        PERFORM FROM lineage_snapshot
                        WHERE id = NEW.continues_id AND thread_id = NEW.thread_id;
                        IF NOT FOUND THEN {refuse("a chain stays in one thread")} END IF;
                    END IF;
                    RETURN NEW;
                """,
            ),
            *kept_with(),
        ]

    def __str__(self) -> str:
        return f"Snapshot {self.id}"

    def get_seqs(self) -> list[int]:
        """Return the sequence numbers of the chain that ends here, in the order sent."""
        return fetch_snapshot_seqs(self.id, connections[self._state.db or DEFAULT_DB_ALIAS])

    def messages(self) -> list[Message]:
        """Return the messages of the chain that ends here, in the order sent."""
        seqs = self.get_seqs()
        rows = Message.objects.using(self._state.db).filter(thread=self.thread_id, seq__in=seqs)
        by_seq = {message.seq: message for message in rows}
        return [by_seq[seq] for seq in seqs]


def fetch_snapshot_ranges(
    snapshot_ids: Iterable[UUID | str | None],
    connection: Connection | BaseDatabaseWrapper | None = None,
) -> dict[UUID, list[tuple[int, int]]]:
    """Return the members of each snapshot's chain as inclusive ranges, in the order sent.

    It takes one query, by default on Django's connection. An id without members is omitted. So is
    a corrupt chain that is cyclic or has an oversized range, which could span billions.
    """
    ranges: dict[UUID, list[tuple[int, int]]] = {}
    with (connection or connections[DEFAULT_DB_ALIAS]).cursor() as cursor:
        cursor.execute(_CHAINS_SQL, [list({str(id) for id in snapshot_ids if id})])
        for snapshot_id, runs in cursor.fetchall():
            for seq_range in iter_ranges(runs):
                ranges.setdefault(snapshot_id, []).append(seq_range)
    return {
        snapshot_id: members
        for snapshot_id, members in ranges.items()
        if all(last - first < MAX_MEMBERS for first, last in members)
    }


def fetch_snapshot_seqs(
    snapshot_id: UUID | str | None, connection: Connection | BaseDatabaseWrapper | None = None
) -> list[int]:
    """Return the sequence numbers of one snapshot's chain, in the order sent."""
    seqs: list[int] = []
    for ranges in fetch_snapshot_ranges([snapshot_id], connection).values():
        for first, last in ranges:
            seqs += range(first, last + 1)
    return seqs
