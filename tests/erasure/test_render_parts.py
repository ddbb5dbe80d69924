"""The part renderer that the console, exports and bundles share."""

import pytest

from archive.rendering import render_part, render_standalone_template
from lineage.formats import Part

PNG_URL = "data:image/PNG;base64,AAEC"


@pytest.mark.parametrize(
    ("part", "label", "text"),
    [
        (Part("text", "Hello"), "", "Hello"),
        (Part("tool_call", name="find", data={"é": 1}), "Tool call find", '{"é": 1}'),
        (Part("other", data=["x" * 80]), "Other", f'[\n  "{"x" * 80}"\n]'),
        (Part("reasoning", data="encrypted"), "Reasoning", ""),
        (Part("file", name="a.pdf", id="file-1"), "File a.pdf", "file-1"),
        (Part("image", data="https://example.com/a.png"), "Image", "https://example.com/a.png"),
    ],
)
def test_a_part_has_a_label_and_text(part, label, text):
    rendered = render_part(part)

    assert (rendered.label, rendered.text, rendered.is_inline_file) == (label, text, False)


def test_an_inline_file_is_decoded():
    image = render_part(Part("image", data=PNG_URL))

    assert (image.media_type, image.byte_count, image.text) == ("image/png", 3, "")
    assert image.decode_file() == b"\0\1\2"
    with pytest.raises(ValueError, match="base64"):
        render_part(Part("file", data="data:;base64,A")).decode_file()


@pytest.mark.parametrize(
    ("url", "embed_images", "expected"),
    [(PNG_URL, True, True), (PNG_URL, False, False), ("data:image/svg+xml;base64,AA", True, False)],
)
def test_only_a_raster_image_is_embedded_and_only_on_request(url, embed_images, expected):
    context = {"parts": [render_part(Part("image", data=url))], "embed_images": embed_images}

    html = render_standalone_template("archive/parts.html", context)

    assert (url in html, "The file is in" in html) == (expected, not expected)
