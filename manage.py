#!/usr/bin/env python
"""Django's own commands, on the settings and the database of the `muniment` command."""

import sys

from django.core.management import execute_from_command_line

from muniment import standalone

if __name__ == "__main__":
    standalone.configure_django()
    if standalone.is_standalone() and sys.argv[1:2] != ["muniment"]:
        standalone.start_services()
    execute_from_command_line()
