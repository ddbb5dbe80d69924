"""The one definition of which rows are on hold, restricted or being erased."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self
from uuid import UUID

from django.db import models
from django.db.models import Q

Flag = Literal["held", "restricted", "erasing"]


class ProtectedQuerySet[Model: models.Model, Row = Model](models.QuerySet[Model, Row]):
    """Filters rows by the protection flags.

    A flag covers a thread if it is set on the thread, its subject or its parent, and then covers
    the thread's calls and messages too. No method checks permissions or writes to the access log.
    """

    flag_prefixes: ClassVar[tuple[str, ...]] = ("thread__", "thread__subject__", "thread__parent__")
    """The lookup prefix of each row whose flags cover this model's rows."""
    organization_lookup: ClassVar[str] = "organization"

    @classmethod
    def build_flag_condition(cls, *flags: Flag) -> Q:
        """Return the condition that any of `flags` covers a row, for use in larger expressions."""
        condition = Q()
        for flag in flags:
            for prefix in cls.flag_prefixes:
                condition |= Q(**{f"{prefix}{flag}": True})
        return condition

    def held(self) -> Self:
        return self.filter(self.build_flag_condition("held"))

    def restricted(self) -> Self:
        return self.filter(self.build_flag_condition("restricted"))

    def erasing(self) -> Self:
        return self.filter(self.build_flag_condition("erasing"))

    def not_erasing(self) -> Self:
        return self.exclude(self.build_flag_condition("erasing"))

    def readable(self, *, restricted_in: Iterable[UUID] = ()) -> Self:
        """Return the rows that are neither being erased nor restricted.

        Restricted rows are kept for the organizations whose ids are in `restricted_in`.
        """
        is_exempt = Q(**{f"{self.organization_lookup}__in": restricted_in})
        return self.not_erasing().filter(~self.build_flag_condition("restricted") | is_exempt)

    def expirable(self) -> Self:
        """Return the rows that no flag covers, which retention may delete once they are old."""
        return self.exclude(self.build_flag_condition("held", "restricted", "erasing"))
