"""Triggers that a session cannot disable with a setting. Hosts may use them on their own models.

A stock pgtrigger trigger is skipped by any session that sets `pgtrigger.ignore`, and a temporary
table can shadow the tables that it reads. Every trigger here raises `IntegrityError`.
"""

from collections.abc import Sequence
from typing import Any

import pgtrigger
from pgtrigger import compiler


class RuleSql(compiler.UpsertTriggerSql):
    """Migrations refer to this template, so it must never change."""

    def get_template(self) -> str:
        return """
            CREATE OR REPLACE FUNCTION {pgid}() RETURNS TRIGGER AS $$
                {declare}
                BEGIN
                    {func}
                END;
            $$ LANGUAGE plpgsql;
            DO $$ BEGIN
                EXECUTE 'ALTER FUNCTION {pgid}() SET search_path = '
                    || quote_ident(current_schema()) || ', pg_temp';
            END $$;

            DROP TRIGGER IF EXISTS {pgid} ON {table};
            CREATE {constraint} TRIGGER {pgid} {when} {operation} ON {table}
                {timing} {referencing} FOR EACH {level} {condition}
                EXECUTE FUNCTION {execute};
            COMMENT ON TRIGGER {pgid} ON {table} IS '{hash}';
        """


def refuse(reason: str) -> str:
    """Return a PL/pgSQL statement that raises an integrity error with the message `reason`."""
    message = reason.replace("'", "''")
    return f"RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': {message}';"


class Rule(pgtrigger.Trigger):
    """A free-form trigger. By default it runs before each row."""

    when = pgtrigger.Before

    def compile(self, model: Any) -> compiler.Trigger:
        parts: dict[str, Any] = dict(super().compile(model).sql.kwargs)
        del parts["ignore_func_name"]
        return compiler.Trigger(name=self.name, sql=RuleSql(**parts))


class Refuse(Rule):
    """Refuses an operation, always or where an SQL condition on OLD and NEW holds."""

    def __init__(self, *, name: str, operation: Any, reason: str, where: str = "") -> None:
        super().__init__(
            name=name,
            operation=operation,
            level=pgtrigger.Row if where else pgtrigger.Statement,
            condition=pgtrigger.Condition(f"({where})") if where else None,
            func=refuse(reason),
        )


class Frozen(Rule):
    """Refuses to change any column that is not in `but`, including columns added later."""

    operation = pgtrigger.Update

    def __init__(self, *, name: str = "frozen", but: Sequence[str] = ()) -> None:
        mutable = "'{" + ",".join(but) + "}'::text[]"
        reason = f"only {', '.join(but)} may change" if but else "its rows never change"
        changed = f"to_jsonb(NEW) - {mutable} <> to_jsonb(OLD) - {mutable}" if but else "true"
        super().__init__(name=name, func=f"IF {changed} THEN {refuse(reason)} END IF; RETURN NEW;")


class NoDelete(Refuse):
    def __init__(self) -> None:
        reason = "its rows are never deleted"
        super().__init__(name="no_delete", operation=pgtrigger.Delete, reason=reason, where="true")


class NoTruncate(Refuse):
    def __init__(self) -> None:
        reason = "it is never truncated"
        super().__init__(name="no_truncate", operation=pgtrigger.Truncate, reason=reason)


class DeletedWithOwner(Rule):
    """Refuses a deletion unless the row that `field` points at was deleted first."""

    when = pgtrigger.After
    operation = pgtrigger.Delete
    level = pgtrigger.Statement
    referencing = pgtrigger.Referencing(old="gone")

    def __init__(self, field: str = "thread") -> None:
        self.field = field
        super().__init__(name=f"deleted_with_{field}")

    def get_func(self, model: Any) -> str:
        field = model._meta.get_field(self.field)
        return f"""
            IF EXISTS (
                SELECT FROM "{field.related_model._meta.db_table}"
                WHERE "{field.target_field.column}"
                    = ANY (ARRAY(SELECT DISTINCT "{field.column}" FROM gone))
            ) THEN {refuse(f"its rows are deleted only with their whole {self.field}")} END IF;
            RETURN NULL;
        """


def append_only() -> list[Rule]:
    """Return the triggers for rows that are never updated or deleted."""
    return [Frozen(), NoDelete(), NoTruncate()]


def kept_with(field: str = "thread") -> list[Rule]:
    """Return the triggers for rows that are never updated, and deleted only with `field`'s row."""
    return [Frozen(), DeletedWithOwner(field), NoTruncate()]
