"""The base class of Muniment's subcommands, and the arguments that they share."""

import getpass
import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error as DjangoDatabaseError
from tqdm import tqdm

from archive.models import Access
from lineage.exceptions import Error
from muniment import standalone

Options = Mapping[str, Any]

NOT_MIGRATED_MESSAGE = "The database is not up to date, so run `muniment migrate` first."

_CONTROL_ESCAPES = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


class Subcommand(BaseCommand):
    """A command that runs as `muniment X` and as `manage.py muniment X`.

    The first line of `help` is its summary. The database is ready before `handle` runs. To fail,
    `handle` raises a `muniment.Error`, which the user sees as one sentence.
    """

    requires_system_checks = ()  # `manage.py muniment` runs them before it dispatches.

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Add the command's arguments to its subparser."""

    def requires_database(self, options: Options) -> bool:
        return True

    def execute(self, *args: Any, **options: Any) -> str | None:
        """Run the command, and raise any failure that a user can correct as a `CommandError`."""
        self.is_json_output = options.get("json", False)
        # Django would color all of stderr as an error, but it carries prompts and notices too.
        options |= {"no_color": True, "force_color": False}
        try:
            if self.requires_database(options):
                standalone.setup()
            return super().execute(*args, **options)
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=130) from None
        except BrokenPipeError:
            raise
        except (Error, ImproperlyConfigured) as error:
            raise CommandError(_escape_control_characters(str(error))) from error
        except OSError as error:
            filename = f": {error.filename}" if error.filename else ""
            message = f"{error.strerror or error}{filename}."
            raise CommandError(_escape_control_characters(message)) from error
        except (DjangoDatabaseError, psycopg.Error) as error:
            raise CommandError(_describe_database_error(error)) from error

    def write_result(self, data: Any, text: str) -> None:
        """Write `data` to stdout as JSON if --json was given, and otherwise `text`."""
        if self.is_json_output:
            self.stdout.write(json.dumps(data, cls=DjangoJSONEncoder, indent=2))
        else:
            self.write_line(text)

    def write_line(self, text: str) -> None:
        self.stdout.write(f"{_escape_control_characters(text)}\n")

    def write_notice(self, text: str) -> None:
        """Write a line to stderr, where it does not mix with --json output."""
        self.stderr.write(f"{_escape_control_characters(text)}\n")

    def read_answer(self, prompt: str) -> str:
        """Write `prompt` to stderr, and return the line that the user types, in lower case."""
        self.stderr.write(_escape_control_characters(prompt), ending="")
        self.stderr.flush()
        return sys.stdin.readline().strip().lower()

    def create_progress_bar(self, items: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
        """Return a tqdm bar that appears after half a second, and only if stderr is a terminal."""
        options = {"disable": not self.stderr.isatty(), "delay": 0.5, "leave": False, **options}
        return tqdm(**options) if items is None else tqdm(items, **options)


def add_org_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--org", metavar="SLUG", help="the organization, if there are several")


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def add_purpose_argument(parser: ArgumentParser, default: Access.Purpose) -> None:
    parser.add_argument(
        "--purpose",
        choices=Access.Purpose.values,
        default=default.value,
        help="why you need the content, for the access log (default: %(default)s)",
    )


def add_by_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--by", metavar="NAME", help="who you are (default: your login)")


def get_actor(options: Options) -> str:
    """Return the name to record: the value of --by if there is one, and otherwise the login."""
    return options.get("by") or getpass.getuser()


@contextmanager
def create_private_file(path: Path) -> Iterator[BinaryIO]:
    """Open a new file with mode 0600, and delete it if the block raises.

    Enter it before reading content, so that an export that cannot be written is not logged.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
    except BaseException:
        path.unlink()
        raise


def _escape_control_characters(text: str) -> str:
    """Escape the characters that a terminal would interpret, and those that cannot be encoded."""
    return text.translate(_CONTROL_ESCAPES).encode(errors="backslashreplace").decode()


def _describe_database_error(error: BaseException) -> str:
    cause = error if isinstance(error, psycopg.Error) else error.__cause__ or error
    first_line = str(cause).partition("\n")[0].rstrip(".")
    if isinstance(cause, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
        return NOT_MIGRATED_MESSAGE
    if isinstance(cause, psycopg.OperationalError) and cause.sqlstate is None:
        return f"The database cannot be reached: {first_line}."
    return f"The database refused: {first_line}."
