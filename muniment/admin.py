"""Registers the console with the default admin site."""

from muniment.console import import_pages

import_pages()
