"""The `muniment` command."""

import os
import sys
from argparse import ArgumentParser
from importlib.metadata import version

from django.core.management import CommandError

from lineage.exceptions import Error
from muniment import commands, standalone


def main() -> int:
    try:
        _run_command(sys.argv[1:] or ["--help"])
        sys.stdout.flush()
    except (CommandError, Error) as error:
        print(error, file=sys.stderr)
        return getattr(error, "returncode", 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _run_command(arguments: list[str]) -> None:
    standalone.configure_django()
    parser = ArgumentParser("muniment", description="The system of record for LLM conversations.")
    parser.add_argument("--version", action="version", version=version("muniment"))
    names = commands.get_command_names()
    # Importing only the named command shortens start-up.
    commands.add_subparsers(parser, arguments[:1] if arguments[0] in names else names)
    options = vars(parser.parse_args(arguments))
    commands.load_command(options.pop("subcommand")).execute(**options)


if __name__ == "__main__":
    sys.exit(main())
