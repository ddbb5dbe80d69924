from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from muniment import commands


class Command(BaseCommand):
    help = "Run one of Muniment's commands."

    def add_arguments(self, parser: ArgumentParser) -> None:
        commands.add_subparsers(parser, commands.get_command_names())

    def handle(self, *, subcommand: str, **options: Any) -> None:
        commands.load_command(subcommand).execute(**options)
