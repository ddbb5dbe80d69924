from datetime import UTC, datetime

import pytest

from lineage.db.pagination import fetch_page, iter_pages, iter_rows
from lineage.models import Organization

SLUGS = list("abcde")


@pytest.fixture(autouse=True)
def organizations(db):
    """Five rows in primary key order. The first three share a `created_at`, as do the others."""
    for index, slug in enumerate(SLUGS):
        Organization.objects.create(
            slug=slug, created_at=datetime(2030, 1, 2 - index // 3, tzinfo=UTC)
        )


def join_slugs(rows):
    return "".join(row.slug for row in rows)


@pytest.mark.parametrize(
    ("order_by", "is_unique", "expected"),
    [
        ("slug", True, ["ab", "cd", "e"]),
        ("-pk", True, ["ed", "cb", "a"]),
        ("created_at", False, ["de", "ab", "c"]),
        ("-created_at", False, ["cb", "ae", "d"]),
    ],
)
def test_pages_cover_every_row_once(order_by, is_unique, expected):
    after = None
    for expected_slugs in expected:
        page = fetch_page(
            Organization.objects.all(), order_by=order_by, after=after, size=2, is_unique=is_unique
        )
        assert join_slugs(page.rows) == expected_slugs
        after = page.next_key
    assert after is None


def test_deleting_rows_does_not_shift_later_pages():
    pages = iter_pages(Organization.objects.all(), order_by="slug", size=2)
    assert join_slugs(next(pages)) == "ab"
    Organization.objects.filter(slug__in="ab").delete()
    assert list(map(join_slugs, pages)) == ["cd", "e"]


def test_no_page_is_empty():
    assert list(map(join_slugs, iter_pages(Organization.objects.all(), size=5))) == ["abcde"]
    assert list(iter_pages(Organization.objects.none())) == []


def test_rows_may_be_named_tuples():
    rows = Organization.objects.values_list("slug", named=True)
    assert join_slugs(iter_rows(rows, order_by="slug", size=2)) == "abcde"
