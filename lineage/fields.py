"""Model fields: column types that Django lacks, and foreign keys that PostgreSQL enforces.

Declare an owning relation with `OwnerForeignKey` and its constraint with `CascadeConstraint`, so
that the ORM and a SQL `DELETE` delete the same rows. The constraint is checked immediately: with
Django's deferred check, a concurrent DELETE deadlocks and PostgreSQL aborts the recording.
"""

import re
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement, Table

from lineage.db.deletion import cascade_in_sql

if TYPE_CHECKING:
    _TextField = models.TextField[str, str]
    _Field = models.Field[Any, Any]
else:
    _TextField, _Field = models.TextField, models.Field

_ESCAPE = "\uffff"  # A noncharacter, so ordinary text is stored unchanged.
_UNSTORABLE_PATTERN = re.compile("[\0\ud800-\udfff\uffff]")
_ESCAPED_PATTERN = re.compile(_ESCAPE + "([0-9a-f]{4})")


def escape_text(text: str) -> str:
    """Escape the characters that PostgreSQL's `text` rejects: NUL and lone surrogates."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE_PATTERN.sub(lambda match: f"{_ESCAPE}{ord(match[0]):04x}", text)


def unescape_text(stored: str) -> str:
    """Reverse `escape_text`."""
    if _ESCAPE not in stored:
        return stored
    return _ESCAPED_PATTERN.sub(lambda match: chr(int(match[1], 16)), stored)


def format_bytea(hex_digest: str) -> str:
    """Return `hex_digest` in the text input format of PostgreSQL's `bytea`."""
    return f"\\x{hex_digest}"


class EscapedTextField(_TextField):
    """A text column that can store any Python string."""

    def from_db_value(self, value: str | None, *context: Any) -> str | None:
        return value and unescape_text(value)

    def get_prep_value(self, value: Any) -> Any:
        text = super().get_prep_value(value)
        return text and escape_text(text)


# Django passes a pattern to the database unprepared, where a NUL in it would be an error.
for _name in ("contains", "icontains", "iexact", "startswith", "istartswith"):
    _lookup = EscapedTextField().get_lookups()[_name]
    EscapedTextField.register_lookup(type(_lookup.__name__, (_lookup,), {"prepare_rhs": True}))


class DigestField(_Field):
    """A hexadecimal string in Python, and `bytea` in the database."""

    def db_type(self, connection: Any) -> str:
        return "bytea"

    def from_db_value(self, value: bytes | None, *context: Any) -> str | None:
        return None if value is None else value.hex()

    def get_prep_value(self, value: Any) -> bytes | None:
        return None if value is None else bytes.fromhex(value)


class IntegerArrayField(_Field):
    """A list of integers. Django's `ArrayField` would make hosts install another app."""

    def db_type(self, connection: Any) -> str:
        return "integer[]"


class OwnerForeignKey[Set, Get](models.ForeignKey[Set, Get]):
    """A foreign key to the row that this row is deleted with. It needs a `CascadeConstraint`."""

    def __init__(self, to: Any, **options: Any) -> None:
        super().__init__(to, **{**options, "on_delete": cascade_in_sql, "db_constraint": False})


class ReferenceForeignKey[Set, Get](models.ForeignKey[Set, Get]):
    """An unindexed foreign key to a row that is never deleted first. A trigger validates it."""

    def __init__(self, to: Any, **options: Any) -> None:
        fixed = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}
        super().__init__(to, **{**options, **fixed})


class CascadeConstraint(models.BaseConstraint):
    """`FOREIGN KEY ... ON DELETE CASCADE` for the `OwnerForeignKey` named `field`."""

    def __init__(self, *, field: str, name: str) -> None:
        super().__init__(name=name)
        self.field = field

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        # The referenced table may not have been created yet.
        schema_editor.deferred_sql.append(self.create_sql(model, schema_editor))

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        field = model._meta.get_field(self.field)
        return self._build_alter_table(
            model,
            schema_editor,
            "ADD CONSTRAINT %(name)s FOREIGN KEY (%(column)s) REFERENCES %(to)s ON DELETE CASCADE",
            column=schema_editor.quote_name(field.column),
            to=Table(field.related_model._meta.db_table, schema_editor.quote_name),
        )

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._build_alter_table(model, schema_editor, "DROP CONSTRAINT %(name)s")

    def _build_alter_table(
        self, model: Any, editor: BaseDatabaseSchemaEditor, action: str, **parts: Any
    ) -> Statement:
        table = Table(model._meta.db_table, editor.quote_name)
        name = editor.quote_name(self.name)
        return Statement(f"ALTER TABLE %(table)s {action}", table=table, name=name, **parts)

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: the field already validates that the referenced row exists."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "field": self.field}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CascadeConstraint) and self.deconstruct() == other.deconstruct()
