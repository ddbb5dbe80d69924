import time

TIMEOUT_SECONDS = 60


def wait_until(condition):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.02)
    return result
