"""Starts, executes, stops and resumes replay runs. A lease lets one process at a time send."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import islice
from uuid import UUID, uuid4

from django.db import IntegrityError
from django.db.models import Q
from django.db.models.functions import Now

from archive.access_log import Actor
from lineage.db.connections import describe_database_error, independent_transaction
from lineage.db.pagination import iter_pages
from lineage.exceptions import Error, InvalidRequest
from lineage.models import Attempt, Organization, Status
from muniment.models.replays import LEASE_DURATION, Replay, ReplayRun
from muniment.replay.planning import ReplayPlan, create_run
from muniment.replay.providers import HttpClientPool, RateLimiter, get_provider
from muniment.replay.sender import ReplayJob, ReplayResult, Sender, get_side_thread_key

logger = logging.getLogger("muniment")

SAVE_INTERVAL_SECONDS = 0.5

ProgressCallback = Callable[[int], object]
"""Receives the number of calls that have finished since it was last called."""


def start_run(plan: ReplayPlan, *, by: Actor, purpose: str, ticket: UUID) -> ReplayRun:
    """Create a run and execute it in the background, or return the run that has this `ticket`."""
    try:
        run = create_run(plan, by=by, purpose=purpose, ticket=ticket)
    except IntegrityError:
        with independent_transaction():
            return ReplayRun.objects.get(ticket=ticket)
    with suppress(InvalidRequest):  # Another user has already resumed it.
        execute_run_in_background(run)
    return run


def reopen_run(
    organization: Organization, run_id: int, concurrency: int | None = None
) -> ReplayRun:
    """Return a run to resume, after storing its new `concurrency` if one is given."""
    runs = organization.replay_runs.filter(pk=run_id)
    if concurrency:
        runs.update(concurrency=concurrency)
    if (run := runs.first()) is None:
        raise InvalidRequest(f"There is no replay {run_id}.")
    return run


def wait_for_lease_expiry() -> None:
    """Wait until a killed process's lease has expired. A live process renews its own meanwhile."""
    time.sleep(LEASE_DURATION.total_seconds())


def execute_run(run: ReplayRun, on_progress: ProgressCallback | None = None) -> None:
    """Send the run's unfinished calls, until each has been tried or the run is stopped.

    Raises `InvalidRequest` if another process holds the lease.
    """
    Runner(run, on_progress).execute()


def execute_run_in_background(run: ReplayRun) -> None:
    """Take the lease, and send in a daemon thread. If the process exits, the run can be resumed."""
    runner = Runner(run)

    def execute_and_log_errors() -> None:
        try:
            runner.execute()
        except Exception as error:
            logger.error("%s stopped: %s.", run, describe_database_error(error))

    threading.Thread(target=execute_and_log_errors, name=str(run), daemon=True).start()


def stop_run(run: ReplayRun) -> None:
    """Ask the run's process to stop. Calls that are in flight still finish."""
    with independent_transaction():
        ReplayRun.objects.filter(pk=run.pk).update(runner=None)


class Runner:
    """Holds a run's lease from construction until `execute` returns."""

    def __init__(self, run: ReplayRun, on_progress: ProgressCallback | None = None) -> None:
        provider = get_provider(run.provider)
        self.on_progress = on_progress
        self.lease_token = uuid4()
        self.run_queryset = ReplayRun.objects.filter(pk=run.pk)
        self.run = self._acquire_lease(run)
        self.rate_limiter = RateLimiter(provider.requests_per_minute)
        self.stopped = self.rate_limiter.stopped
        self.stop_cause = ""
        client_pool = HttpClientPool(self.run.concurrency, provider.timeout)
        self.sender = Sender(self.run, provider, self.rate_limiter, client_pool)
        # The extra workers read inputs and store replies, so that no HTTP client is idle meanwhile.
        self.worker_count = self.run.concurrency + self.run.concurrency // 2 + 1
        self.pending_futures: dict[Future[ReplayResult], ReplayJob] = {}
        self.unsaved_results: dict[int, ReplayResult] = {}

    def execute(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._release_lease)
            stack.callback(self.sender.client_pool.close)
            executor = stack.enter_context(ThreadPoolExecutor(self.worker_count))
            try:
                self._dispatch_jobs(executor, self._iter_jobs())
            finally:  # After an interruption, save the results of the calls in flight.
                self.stopped.set()
                self._dispatch_jobs(executor, iter(()))

    def _dispatch_jobs(self, executor: ThreadPoolExecutor, jobs: Iterator[ReplayJob]) -> None:
        """Keep the executor's queue filled and save results, until no job is pending."""
        saved_at = time.monotonic()
        while True:
            if not self.stopped.is_set():
                for job in islice(jobs, 2 * self.worker_count - len(self.pending_futures)):
                    self.pending_futures[executor.submit(self._run_job, job)] = job
            if not self.pending_futures:
                return self._save_results()
            for future in wait(self.pending_futures, SAVE_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                job = self.pending_futures.pop(future)
                if (result := future.result()).state != Replay.State.WAITING:
                    self.unsaved_results[job.replay_id] = result
            if time.monotonic() - saved_at >= SAVE_INTERVAL_SECONDS:
                self._save_results()
                saved_at = time.monotonic()

    def _run_job(self, job: ReplayJob) -> ReplayResult:
        if self.stopped.is_set():
            return ReplayResult(Replay.State.WAITING)
        try:
            result = self.sender.replay(job)
        except Error as error:  # A call that cannot be recorded is not sent.
            result = ReplayResult(Replay.State.FAILED, cause=str(error), stops_run=True)
        if result.stops_run:
            self.stop_cause = result.cause
            self.stopped.set()
        return result

    def _iter_jobs(self) -> Iterator[ReplayJob]:
        columns = (
            "id",
            "original_id",
            "original__thread_id",
            "original__thread__subject__key",
            "original__prompt_version",
        )
        rows = self.run.replays.unfinished().values_list(*columns, named=True)
        for page in iter_pages(rows, order_by="original_id"):
            jobs = [ReplayJob(*row) for row in page]
            candidate_ids = self._find_candidate_ids(jobs)
            for job in jobs:
                yield job._replace(candidate_id=candidate_ids.get(str(job.call_id)))

    def _find_candidate_ids(self, jobs: list[ReplayJob]) -> dict[str, UUID]:
        """Return the ids of this run's successful attempts, by the original call's id."""
        attempts = Attempt.objects.filter(
            thread__organization=self.run.organization,
            thread__key__in={get_side_thread_key(self.run, job.thread_id) for job in jobs},
            status=Status.OK,
        )
        with independent_transaction():
            return dict(attempts.values_list("idempotency_key", "id"))

    def _save_results(self) -> None:
        with independent_transaction():
            for replay_id, result in self.unsaved_results.items():
                Replay.objects.filter(id=replay_id).update(
                    state=result.state,
                    candidate_id=result.candidate_id,
                    cause=result.cause,
                    change=result.change,
                    tools_changed=result.tools_changed,
                )
            self._extend_lease()
        saved_count = len(self.unsaved_results)
        self.unsaved_results.clear()
        if self.on_progress:
            self.on_progress(saved_count)

    def _acquire_lease(self, run: ReplayRun) -> ReplayRun:
        """Take the lease, and return the run as it is stored now."""
        with independent_transaction():
            if not self.run_queryset.idle().update(
                runner=self.lease_token, lease_until=Now() + LEASE_DURATION, stopped_because=""
            ):
                raise InvalidRequest(f"{run} is already running.")
            return self.run_queryset.select_related("organization", "prompt").get()

    def _extend_lease(self) -> None:
        lease_until = Now() + LEASE_DURATION
        if not self.run_queryset.filter(runner=self.lease_token).update(lease_until=lease_until):
            self.stopped.set()
            # After `stop_run`, keep other processes out until the calls in flight have finished.
            self.run_queryset.filter(runner=None).update(lease_until=lease_until)

    def _release_lease(self) -> None:
        with independent_transaction():
            leased = self.run_queryset.filter(Q(runner=self.lease_token) | Q(runner=None))
            leased.update(runner=None, lease_until=None, stopped_because=self.stop_cause)
