"""Shows a message's parts on a page, within a text budget, and serves each one whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from django.http import Http404, HttpResponse
from django.utils.http import content_disposition_header

from archive.rendering import RenderedPart, render_part
from lineage.admin_urls import reverse_admin
from lineage.formats import Part
from lineage.models import Message
from muniment.console.rendering import escape_control_characters

MAX_PAGE_CHARACTERS = 100_000
MAX_PARTS = 25
MAX_NAME_LENGTH = 100
MAX_PREVIEW_LENGTH = 400
ALL_PARTS = "all"


@dataclass(slots=True)
class PagePart:
    content: RenderedPart
    url: str
    """Serves the whole part."""
    omitted_length: int = 0
    """The number of characters that the page leaves out."""


def build_message_parts(message: Message) -> list[PagePart]:
    base_url = reverse_admin("lineage_thread_message", message.thread_id, message.seq)
    return build_page_parts(message.parts, base_url)


def build_page_parts(parts: Sequence[Part], base_url: str) -> list[PagePart]:
    """Render `parts`. `base_url` followed by a part's index must lead to `serve_part`."""
    page_parts = [
        PagePart(_truncate_names(render_part(part)), f"{base_url}{index}/")
        for index, part in enumerate(parts[:MAX_PARTS])
    ]
    if remaining := parts[MAX_PARTS:]:
        content = RenderedPart("other", f"{len(remaining)} more parts", _join_texts(remaining))
        page_parts.append(PagePart(content, f"{base_url}{ALL_PARTS}/"))
    return page_parts


def truncate_to_budget(messages: Iterable[list[PagePart]]) -> None:
    """Truncate the longest texts, all to one length, to fit `MAX_PAGE_CHARACTERS` in total."""
    parts = [part for message in messages for part in message]
    parts.sort(key=lambda part: len(part.content.text))
    budget = MAX_PAGE_CHARACTERS
    for index, part in enumerate(parts):
        text = part.content.text
        kept = text[: budget // (len(parts) - index)]
        part.content, part.omitted_length = replace(part.content, text=kept), len(text) - len(kept)
        budget -= len(kept)


def serve_part(parts: Sequence[Part], selector: str) -> HttpResponse:
    """Return the part at index `selector`, or the text of all, such that no browser will run it."""
    if selector == ALL_PARTS:
        response = _serve_text(_join_texts(parts))
    elif selector.isdecimal() and len(selector) < 9 and int(selector) < len(parts):
        part = render_part(parts[int(selector)])
        response = _serve_file(part) if part.is_inline_file else _serve_text(part.text)
    else:
        raise Http404
    response["Content-Security-Policy"] = "default-src 'none'; sandbox"
    response["X-Content-Type-Options"] = "nosniff"
    return response


def format_preview(parts: Sequence[Part]) -> str:
    """Return the start of a message as one text."""
    text = " ".join(part.text or f"[{part.name or part.kind}]" for part in parts)
    return text[:MAX_PREVIEW_LENGTH] + "…" * (len(text) > MAX_PREVIEW_LENGTH)


def _join_texts(parts: Sequence[Part]) -> str:
    return "\n\n".join(render_part(part).text for part in parts)


def _truncate_names(part: RenderedPart) -> RenderedPart:
    return replace(
        part, name=part.name[:MAX_NAME_LENGTH], media_type=part.media_type[:MAX_NAME_LENGTH]
    )


def _serve_text(text: str) -> HttpResponse:
    return HttpResponse(escape_control_characters(text), content_type="text/plain; charset=utf-8")


def _serve_file(part: RenderedPart) -> HttpResponse:
    try:
        content = part.decode_file()
    except ValueError:
        raise Http404("The file is not valid base64.") from None
    if part.is_inline_image:
        return HttpResponse(content, content_type=part.media_type)
    filename = " ".join(escape_control_characters(part.name).split()) or "attachment"
    disposition = str(content_disposition_header(as_attachment=True, filename=filename))
    return HttpResponse(
        content, "application/octet-stream", headers={"Content-Disposition": disposition}
    )
