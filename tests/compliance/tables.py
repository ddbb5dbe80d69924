"""Reads the table of an admin list."""

import html
import re


def get_table_text(page):
    """Return the text of the list's rows, with a space between cells."""
    rows = re.search(r'id="result_list".*?<tbody>(.*?)</tbody>', page.text, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", rows)).split())
