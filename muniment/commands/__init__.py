"""Discovers the subcommands of `muniment X` and `manage.py muniment X`.

Each module is named for its command (`import_.py` for `import`) and defines `Command`, a subclass
of `_base.Subcommand`. As in Django, a module with a leading underscore is not a command. They are
not in `management/commands/`, where `migrate` and others would shadow the host project's commands.
"""

import inspect
import keyword
import pkgutil
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterable
from importlib import import_module

lazy from muniment.commands._base import Subcommand  # It imports models.


def get_command_names() -> list[str]:
    module_names = (module.name for module in pkgutil.iter_modules(__path__))
    return sorted(name.removesuffix("_") for name in module_names if not name.startswith("_"))


def load_command(name: str) -> Subcommand:
    """Import and instantiate the subcommand `name`. The apps must be loaded."""
    module_name = f"{name}_" if keyword.iskeyword(name) else name
    command: Subcommand = import_module(f"{__name__}.{module_name}").Command()
    return command


def add_subparsers(parser: ArgumentParser, names: Iterable[str]) -> None:
    """Add a subparser for each of `names`. The chosen name is parsed into `subcommand`."""
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name in names:
        command = load_command(name)
        description = inspect.cleandoc(command.help)
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
