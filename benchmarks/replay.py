"""How near a replay comes to the ideal: calls ÷ concurrency, times the provider's 200 ms."""

import argparse
import json
import math
import random
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context

import muniment
from benchmarks.harness import sandbox, workload
from benchmarks.harness.report import format_maximum, print_table
from benchmarks.harness.timing import time_call

LATENCY_SECONDS = 0.2
CONCURRENCY = 32
TURNS = 10
TARGET = 1.25


class ModelHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        deadline = time.monotonic() + LATENCY_SECONDS
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = workload.generate_text(workload.REPLY_BYTES, random.Random())
        body = json.dumps(workload.build_completion(reply)).encode()
        time.sleep(max(0, deadline - time.monotonic()))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 4 * CONCURRENCY


def record_calls(calls: int) -> None:
    for number in range(calls // TURNS):
        conversation = workload.build_conversation(f"thread-{number}", TURNS)
        for turn in map(conversation.get_turn, range(1, TURNS + 1)):
            with muniment.record(turn.request, thread=turn.thread, subject=turn.thread) as call:
                call.settle(turn.response)


def run_replay() -> int:
    from lineage.models import Organization
    from muniment.replay import planning, providers, runner
    from muniment.replay.planning import CallSelection

    plan = planning.build_plan(
        Organization.objects.get(), CallSelection(), providers.get_provider("local"), "other"
    )
    run = planning.create_run(plan, by="benchmark", concurrency=CONCURRENCY)
    runner.execute_run(run)
    return run.get_counts()["done"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    calls = parser.parse_args().calls
    server = Server(("127.0.0.1", 0), ModelHandler)
    get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    sandbox.create_installation(MUNIMENT_UPSTREAMS=f"local=http://127.0.0.1:{server.server_port}")
    record_calls(calls)
    before = time.process_time()
    elapsed, done_count = time_call(run_replay)
    cpu = (time.process_time() - before) * 1000 / done_count
    ideal = math.ceil(done_count / CONCURRENCY) * LATENCY_SECONDS
    print_table(
        ["Calls replayed", "seconds", "ideal", "÷ ideal", "our CPU ms a call"],
        [[done_count, elapsed / 1000, ideal, format_maximum(elapsed / 1000 / ideal, TARGET), cpu]],
    )


if __name__ == "__main__":
    main()
