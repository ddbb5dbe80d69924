"""The archive's rules for `lineage`'s tables. These proxies exist only to carry the triggers."""

import pgtrigger

from lineage.models import Message, Subject, Thread
from lineage.triggers import Rule, refuse


def _build_flag_guard(target_condition: str) -> Rule:
    """Return a trigger that stops raw SQL or a stale `save()` from clearing a flag.

    `target_condition` is the SQL condition under which a protection applies to the row.
    """
    return Rule(
        name="protection_is_released_not_cleared",
        operation=pgtrigger.Update,
        condition=pgtrigger.Condition(
            "OLD.held > NEW.held OR OLD.restricted > NEW.restricted OR OLD.erasing > NEW.erasing"
        ),
        func=f"""
            IF OLD.held > NEW.held AND EXISTS (
                SELECT FROM archive_hold WHERE {target_condition} AND released_at IS NULL)
            THEN {refuse("it is on hold until the hold is released")} END IF;
            IF OLD.restricted > NEW.restricted AND EXISTS (
                SELECT FROM archive_restriction WHERE {target_condition} AND released_at IS NULL)
            THEN {refuse("it is restricted until the restriction is released")} END IF;
            IF OLD.erasing > NEW.erasing AND EXISTS (
                SELECT FROM archive_rightsrequest
                WHERE coalesce(thread_id, subject_id) = OLD.id AND status = 'running')
            THEN {refuse("it is being erased")} END IF;
            RETURN NEW;
        """,
    )


class GuardedSubject(Subject):
    class Meta:
        proxy = True
        default_permissions = ()
        triggers = [_build_flag_guard("subject_id = OLD.id")]


class GuardedThread(Thread):
    class Meta:
        proxy = True
        default_permissions = ()
        triggers = [
            _build_flag_guard("thread_id IN (OLD.id, OLD.parent_id)"),
            # With the lock, a concurrent protection is either visible here or waits.
            Rule(
                name="protected_like_its_parent",
                operation=pgtrigger.Insert,
                condition=pgtrigger.Condition("NEW.parent_id IS NOT NULL"),
                declare=[("parent", "record")],
                func="""
                    SELECT held, restricted, erasing INTO parent
                    FROM lineage_thread WHERE id = NEW.parent_id FOR SHARE;
                    IF FOUND THEN
                        NEW.held := parent.held;
                        NEW.restricted := parent.restricted;
                        NEW.erasing := parent.erasing;
                    END IF;
                    RETURN NEW;
                """,
            ),
            Rule(
                name="takes_its_payloads",
                operation=pgtrigger.Delete,
                func="""
                    INSERT INTO archive_sweep (organization_id, subject_id, thread_id, store)
                    SELECT DISTINCT OLD.organization_id, OLD.subject_id, OLD.id, store
                    FROM lineage_attempt
                    WHERE thread_id = OLD.id AND store IS NOT NULL AND number > coalesce(
                        (SELECT through FROM archive_payloadexpiry WHERE thread_id = OLD.id), 0);
                    RETURN OLD;
                """,
            ),
        ]


# A thread that is itself being deleted is not found here: its own trigger checks the hold.
_REFUSE_IF_HELD = f"""
    FOR thread IN SELECT held, subject_id FROM lineage_thread
        WHERE id = ANY (ARRAY(SELECT DISTINCT thread_id FROM former)) FOR NO KEY UPDATE
    LOOP
        IF thread.held OR (SELECT held FROM lineage_subject WHERE id = thread.subject_id FOR SHARE)
        THEN {refuse("its thread is on hold")} END IF;
    END LOOP;
    RETURN NULL;
"""


class GuardedMessage(Message):
    """Under a hold, freezes even messages that no call references, such as imported history."""

    class Meta:
        proxy = True
        default_permissions = ()
        triggers = [
            Rule(
                name=f"under_hold_{name}",
                when=pgtrigger.After,
                operation=operation,
                level=pgtrigger.Statement,
                referencing=pgtrigger.Referencing(old="former"),
                declare=[("thread", "record")],
                func=_REFUSE_IF_HELD,
            )
            for name, operation in [
                ("never_changes", pgtrigger.Update),
                ("stays", pgtrigger.Delete),
            ]
        ]
