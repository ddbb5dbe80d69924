"""What the HTTP API costs, beside the same work in Python, as the history grows."""

import json
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import muniment
from benchmarks.harness import sandbox, workload
from benchmarks.harness.report import print_table
from benchmarks.harness.timing import measure_medians

HISTORIES, ROUNDS = (10, 100, 1000), 15
OPTIONS: dict[str, Any] = {"model": workload.MODEL, "context_window": 10_000_000}


class PythonClient:
    def record(self, turn: workload.Turn) -> str:
        with muniment.record(turn.request, thread=turn.thread, subject=turn.thread) as call:
            call.settle(turn.response)
        return str(call.id)

    def take_turn(self, turn: workload.Turn) -> None:
        with muniment.turn(turn.question, **_get_thread_keys(turn), **OPTIONS) as call:
            call.settle(turn.response)

    def read_evidence(self, call_id: str) -> object:
        return muniment.evidence(call_id).request


class HttpClient:
    def __init__(self, url: str, key: str) -> None:
        self.connection, self.key = HTTPConnection(urlsplit(url).netloc), key

    def record(self, turn: workload.Turn) -> str:
        return self._settle_call(
            self._send_request("calls", {**_get_thread_keys(turn), "request": turn.request}), turn
        )

    def take_turn(self, turn: workload.Turn) -> None:
        body = {**_get_thread_keys(turn), **OPTIONS, "message": turn.question}
        self._settle_call(self._send_request("turns", body), turn)

    def read_evidence(self, call_id: str) -> object:
        return self._send_request(f"calls/{call_id}")["request"]

    def _settle_call(self, call: dict[str, Any], turn: workload.Turn) -> str:
        return str(
            self._send_request(f"calls/{call['id']}/settle", {"response": turn.response})["id"]
        )

    def _send_request(self, path: str, body: object = None) -> Any:
        method, serialized = ("POST", json.dumps(body).encode()) if body else ("GET", None)
        self.connection.request(method, f"/api/v1/{path}", serialized, {"Muniment-Key": self.key})
        response = self.connection.getresponse()
        response_body = json.load(response)
        assert response.status < 300, response_body
        return response_body


def _get_thread_keys(turn: workload.Turn) -> dict[str, Any]:
    return {"thread": turn.thread, "subject": turn.thread}


def build_job(
    client: PythonClient | HttpClient, operation: str, history: int
) -> Callable[[], object]:
    """Return a job that takes the next turn of its own thread, or rereads one call."""
    conversation = workload.build_conversation(
        f"{type(client).__name__}-{operation}-{history}", history + ROUNDS + 1
    )
    call_id = client.record(conversation.get_turn(history))
    if operation == "evidence":
        return lambda: client.read_evidence(call_id)
    turns = iter([conversation.get_turn(history + number) for number in range(1, ROUNDS + 2)])
    send_turn = client.record if operation == "record" else client.take_turn
    return lambda: send_turn(next(turns))


def main() -> None:
    sandbox.create_installation()
    from muniment import keys

    key = keys.create_key(by="benchmark", scopes=["record", "read"])[1]
    with sandbox.run_server() as url:
        clients: dict[str, PythonClient | HttpClient] = {
            "Python": PythonClient(),
            "HTTP": HttpClient(url, key),
        }
        rows = []
        for operation in ("record", "turn", "evidence"):
            for history in HISTORIES:
                ms = measure_medians(
                    {
                        name: build_job(client, operation, history)
                        for name, client in clients.items()
                    },
                    ROUNDS,
                )
                rows.append(
                    [operation, history, ms["Python"], ms["HTTP"], ms["HTTP"] / ms["Python"]]
                )
    print_table(
        ["Work (writes with their settling)", "Turns", "Python, ms", "HTTP, ms", "Ratio"], rows
    )


if __name__ == "__main__":
    main()
