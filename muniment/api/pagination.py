"""Keyset pagination with signed cursors."""

from django.core import signing
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from lineage.db.pagination import fetch_page
from lineage.exceptions import InvalidRequest
from muniment.api.schemas import PageParameters

# By ordering. Clients hold cursors that were signed with these, so they must never change.
CURSOR_SALTS = {
    "-id": "muniment.api.-id",
    "seq": "muniment.api.seq",
    "number": "muniment.api.number",
}


def paginate_queryset[Row: Model](
    request: HttpRequest, queryset: QuerySet[Row], order_by: str, parameters: PageParameters
) -> tuple[list[Row], str | None]:
    """Return one page of rows, ordered by the unique field `order_by`, and the next's cursor."""
    # A misspelled filter would otherwise be ignored, and list every subject's rows.
    parameter_names = type(parameters).model_fields.keys()
    if request.GET.keys() - parameter_names:
        raise InvalidRequest(f"The only parameters are {', '.join(parameter_names)}.")
    signer = signing.Signer(salt=CURSOR_SALTS[order_by])
    try:
        after = signer.unsign(parameters.cursor) if parameters.cursor else None
    except signing.BadSignature:
        raise InvalidRequest("cursor must be the `next` of a page of this list.") from None
    page = fetch_page(queryset, order_by=order_by, after=after, size=parameters.limit)
    return page.rows, None if page.next_key is None else signer.sign(str(page.next_key))
