"""However a process ends, it prints nothing to stderr, and its calls are settled."""

from textwrap import dedent

import pytest

PRELUDE = """
import atexit, itertools, os, sys, threading
import muniment

muniment.setup()
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
RESPONSE = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}

def record_call(thread="t"):
    with muniment.record(REQUEST, thread=thread, subject="s") as call:
        call.settle(RESPONSE)
    print(call.status, flush=True)

def record_forever(started):
    for index in itertools.count():
        with muniment.record(REQUEST, thread=f"t{index}", subject="s") as call:
            call.settle(RESPONSE)
        muniment.amend(call.id, source="billing", cost=1)
        started.set()

def start_recording_daemons():
    for _ in range(3):
        started = threading.Event()
        threading.Thread(target=record_forever, args=[started], daemon=True).start()
        started.wait()
"""
GEVENT_PATCH = "from gevent import monkey; monkey.patch_all()\n"

# By name: the script, its exit status and the number of calls that it reports as `ok`.
SCRIPTS = {
    "end of script": ("record_call()", 0, 1),
    "sys.exit": ("record_call(); sys.exit(3)", 3, 1),
    "first call in an exit handler": ("atexit.register(record_call)", 0, 1),
    "thread that outlives the main thread": (
        """
        def record_after_main_thread():
            threading.main_thread().join()
            record_call()

        threading.Thread(target=record_after_main_thread).start()
        """,
        0,
        1,
    ),
    "forked children": (
        """
        import warnings

        # Python warns about any fork in a process with threads, but only in `__main__`.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        record_call()
        for should_record in (False, True):
            if not (pid := os.fork()):
                if should_record:
                    record_call()
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
        record_call()
        """,
        0,
        3,
    ),
    "generator suspended in a call": (
        """
        def stream_reply():
            with muniment.record(REQUEST, thread="t", subject="s") as call:
                yield from call.stream([{"choices": [{"index": 0, "delta": {"content": "Hi"}}]}])

        suspended = stream_reply()
        next(suspended)
        """,
        0,
        0,
    ),
    "daemon threads that are recording": ("record_call(); start_recording_daemons()", 0, 1),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_stderr_is_empty(installed, name):
    script, exit_status, call_count = SCRIPTS[name]
    result = installed.run_python("-c", PRELUDE + dedent(script))
    assert (result.stderr, result.returncode) == ("", exit_status)
    assert result.stdout.split() == ["ok"] * call_count


@pytest.mark.parametrize("name", ["end of script", "daemon threads that are recording"])
def test_stderr_is_empty_under_gevent(installed, name):
    result = installed.run_python("-c", GEVENT_PATCH + PRELUDE + SCRIPTS[name][0])
    assert (result.stderr, result.returncode, result.stdout) == ("", 0, "ok\n")


def test_an_unread_stream_is_settled_before_the_embedded_server_stops(installed):
    # The first finalizer registers weakref's exit handler, which then runs after all later ones.
    early_finalizer = "import weakref; weakref.finalize(weakref, int)\n"
    script = """
        import httpx2, openai

        def respond(request):
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, content=iter([b"data: {}\\n\\n"]))

        client = muniment.wrap(
            openai.OpenAI(
                api_key="made-up",
                base_url="http://127.0.0.1:9/v1",
                http_client=httpx2.Client(transport=httpx2.MockTransport(respond)),
            )
        )
        with muniment.conversation(thread="t", subject="s"):
            stream = client.chat.completions.create(**REQUEST, stream=True)
    """
    result = installed.run_python("-c", early_finalizer + PRELUDE + dedent(script))
    assert (result.stderr, result.returncode) == ("", 0)
    query = "from lineage.models import Attempt; print(Attempt.objects.get().status)"
    assert installed.run_script(PRELUDE + query) == "incomplete"
