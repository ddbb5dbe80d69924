"""Upkeep: the periodic tasks that seal, erase and expire. Any number of processes may run them."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db import close_old_connections
from django.db.models import Q
from django.utils import timezone

from archive import deletion, retention
from archive.batching import describe_failure
from archive.erasure import job, journal
from archive.models import ChoreRun
from archive.seals import sealing, signing
from lineage.conf import get_setting
from lineage.db.connections import independent_transaction

logger = logging.getLogger("muniment")

POLL_INTERVAL_SECONDS = 10
RETRY_DELAY = timedelta(minutes=1)
EVERY_POLL = timedelta(0)
HOURLY = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    name: str
    """The primary key of its `ChoreRun`, also printed by `muniment upkeep --json`."""
    function: Callable[[], Iterable[int]]
    """Works in short steps, yields the number of items processed in each, and raises to fail."""
    interval: timedelta
    is_enabled: Callable[[], bool] = lambda: True


def _has_signing_key() -> bool:
    return bool(get_setting("SIGNING_KEY_FILE"))


PERIODIC_TASKS = [
    PeriodicTask("seal", sealing.seal_in_batches, timedelta(minutes=1), _has_signing_key),
    PeriodicTask("reapply erasures", journal.reapply_erasures, timedelta(minutes=10)),
    PeriodicTask("finish erasures", job.resume_open_erasures, EVERY_POLL),
    PeriodicTask("expire text", retention.expire_text, HOURLY),
    PeriodicTask("expire payloads", retention.expire_payloads, HOURLY),
    PeriodicTask("expire stubs", retention.expire_stubs, HOURLY),
    PeriodicTask("expire subjects", retention.expire_subjects, HOURLY),
    PeriodicTask("delete objects", deletion.run_pending_sweeps, EVERY_POLL),
    PeriodicTask("delete late objects", deletion.recheck_cleared_sweeps, timedelta(minutes=5)),
]


def run_once(on_step: Callable[[int], object] = lambda count: None) -> list[ChoreRun]:
    """Run every task to completion, due or not. A failure is in its run's `error`, never raised."""
    _warn_if_not_sealing()
    runs = []
    for task in (task for task in PERIODIC_TASKS if task.is_enabled()):
        run = _start_run(task)
        for processed_count in _run_steps(task, run):
            on_step(processed_count)
        runs.append(run)
    return runs


def run_forever(stop: threading.Event) -> None:
    """Run each task when it is due. Steps are interleaved, so a long expiry delays no erasure."""
    _warn_if_not_sealing()
    running: dict[str, Iterator[int]] = {}
    next_poll = timezone.now()
    while not stop.is_set():
        try:
            if timezone.now() >= next_poll:
                next_poll = timezone.now() + timedelta(seconds=POLL_INTERVAL_SECONDS)
                close_old_connections()
                for task in _find_due_tasks(exclude=running):
                    running[task.name] = _run_steps(task, _start_run(task))
            for name, steps in list(running.items()):
                if next(steps, None) is None:
                    del running[name]
        except Exception as error:
            logger.error("Upkeep cannot record its runs. %s", describe_failure(error))
            running.clear()
        if not running:
            stop.wait(min((next_poll - timezone.now()).total_seconds(), POLL_INTERVAL_SECONDS))


def _warn_if_not_sealing() -> None:
    if not _has_signing_key():
        logger.warning(signing.NOT_CONFIGURED_MESSAGE)


def _find_due_tasks(exclude: Iterable[str]) -> list[PeriodicTask]:
    now = timezone.now()
    ran_recently = Q(started_at__gt=now - RETRY_DELAY) & ~Q(error="")
    for task in PERIODIC_TASKS:
        ran_recently |= Q(name=task.name, started_at__gt=now - task.interval, error="")
    with independent_transaction():
        skipped = {*ChoreRun.objects.filter(ran_recently).values_list("name", flat=True), *exclude}
    return [task for task in PERIODIC_TASKS if task.is_enabled() and task.name not in skipped]


def _start_run(task: PeriodicTask) -> ChoreRun:
    with independent_transaction():
        defaults = {"started_at": timezone.now()}
        return ChoreRun.objects.update_or_create(name=task.name, defaults=defaults)[0]


def _run_steps(task: PeriodicTask, run: ChoreRun) -> Iterator[int]:
    """Yield after each step of `task`, and save the result in `run` at the end."""
    run.done, run.error = 0, ""
    try:
        for processed_count in task.function():
            run.done += processed_count
            yield processed_count
        run.succeeded_at = timezone.now()
    except Exception as error:
        run.error = describe_failure(error)
        logger.error("Upkeep could not %s. %s", task.name, run.error)
    run.finished_at = timezone.now()
    with independent_transaction():
        run.save()
