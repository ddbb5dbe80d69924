import io
import socket
from argparse import ArgumentParser
from typing import Any

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from lineage.db.pool import install_request_pool
from lineage.exceptions import Error
from muniment import standalone
from muniment.commands._base import NOT_MIGRATED_MESSAGE, Subcommand
from muniment.standalone import environment, first_login, logs
lazy from muniment.demo import GETTING_STARTED_HINT, create_demo_data
lazy from muniment.standalone import server


class Command(Subcommand):
    help = """
        Serve the console, the API and the gateway.

        Ctrl-C or SIGTERM stops the server once open streams have finished. A second Ctrl-C does
        not wait.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--demo", action="store_true", help="record some conversations to explore")
        add("--host", default="127.0.0.1", help="the address to listen on (loopback)")
        add("--port", type=int, default=8000, help="8000 by default; 0 for any")

    def handle(self, *, demo: bool, host: str, port: int, **options: Any) -> None:
        with server.open_listener(host, port) as listener:
            call_command("check", verbosity=0, stdout=io.StringIO(), stderr=self.stderr)
            _require_migrations()
            if demo:
                self.write_notice("Recording the demo conversations…")
                create_demo_data()
            banner = [f"Muniment is serving at {_get_listener_url(listener)}"]
            if standalone.is_standalone():
                logs.configure_logging()
                call_command("clearsessions")
                banner.append(f"Home: {environment.get_home()}")
                # Output that does not go to a terminal is probably a log, so it gets no password.
                banner += _describe_first_login(show_password=demo or self.stdout.isatty())
                install_request_pool()
            if demo:
                banner.append(GETTING_STARTED_HINT)
            self.write_line("\n".join(banner))
            self.stdout.flush()
            server.run_server(listener, behind_proxy=environment.get_public_url() is not None)


def _require_migrations() -> None:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise Error(NOT_MIGRATED_MESSAGE)


def _get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _describe_first_login(*, show_password: bool) -> list[str]:
    password = first_login.ensure_first_login()
    if password is None:
        return []
    if not show_password:
        password = f"see {first_login.get_password_path()}"
    return [f"Username: {first_login.USERNAME}", f"Password: {password}"]
