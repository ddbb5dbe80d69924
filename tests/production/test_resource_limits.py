"""Each stated limit, just inside and far outside, with memory and processor time capped."""

import resource
import signal
import sys
from multiprocessing import get_context
from pathlib import Path

import pytest

import muniment
from tests.chat import build_assistant_message, build_request, build_user_message, record_exchange

MIB = 2**20

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def run_with_limits(function, megabytes, seconds):
    """Run in a fork that may grow by `megabytes`. A quadratic step would exceed either limit."""

    def run_child():
        record_exchange(
            build_request(build_user_message("Start the pool's threads")), thread="warm"
        )
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + megabytes * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        function()

    process = get_context("fork").Process(target=run_child)
    process.start()
    process.join()
    assert process.exitcode == 0


def build_nested_list(levels):
    return [build_nested_list(levels - 1)] if levels else 1


WITHIN_LIMITS = {
    "63 MiB of text": lambda: [build_user_message("x" * 63 * MIB)],
    "63 MiB inline": lambda: [
        build_user_message([{"type": "image_url", "image_url": {"url": "A" * 63 * MIB}}])
    ],
    "20,000 equal items": lambda: (
        [build_user_message("yes"), build_assistant_message("ok")] * 9_999
    ),
    "20,000 parts": lambda: [
        build_user_message([{"type": "text", "text": f"{n}"} for n in range(20_000)])
    ],
    "200 levels": lambda: [
        {**build_user_message(f"{n}"), "vendor": build_nested_list(197)} for n in range(500)
    ],
}


@pytest.mark.parametrize("name", WITHIN_LIMITS)
def test_input_inside_a_limit_is_recorded_realigned_and_rebuilt(commits, set_tier, name):
    set_tier("lean")

    def record_twice():
        messages = WITHIN_LIMITS[name]()
        record_exchange(build_request(*messages))
        request = build_request(build_user_message("Injected"), *messages)
        assert muniment.evidence(record_exchange(request).id).request == request

    run_with_limits(record_twice, megabytes=1024, seconds=30)


BEYOND_LIMITS = {
    "200 MiB": lambda: [build_user_message("x" * 200 * MIB)],
    "one string 20,000 times": lambda: [build_user_message("x" * MIB)] * 20_000,
    "five million items": lambda: [build_user_message("yes")] * 5_000_000,
}


@pytest.mark.parametrize("name", BEYOND_LIMITS)
def test_input_past_a_limit_is_refused_quickly(commits, name):
    def assert_refused():
        with pytest.raises(muniment.InvalidRequest):
            record_exchange(build_request(*BEYOND_LIMITS[name]()))

    run_with_limits(assert_refused, megabytes=1024, seconds=10)


def test_a_full_disk_costs_only_the_payload(commits, archive_dir):
    def write_to_a_full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        evidence = muniment.evidence(record_exchange(build_request(build_user_message("Hello"))).id)
        assert (evidence.status, evidence.basis) == ("ok", "rebuilt")
        assert evidence.attempt.amendments.get().facts["payload"] == "not written"

    run_with_limits(write_to_a_full_disk, megabytes=1024, seconds=10)
    assert len([path for path in archive_dir.glob("payloads/**/*") if path.is_file()]) == 1
