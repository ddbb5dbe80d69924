import sys
from argparse import ArgumentParser, ArgumentTypeError
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from django.utils import timezone

from archive.models import Access
from lineage.exceptions import Error, InvalidRequest
from lineage.identifiers import resolve_organization_slug
from lineage.models import Organization, Status
from muniment.commands._base import (
    Options,
    Subcommand,
    add_json_argument,
    add_org_argument,
    add_purpose_argument,
    create_private_file,
    get_actor,
)
from muniment.models.replays import ReplayRun
from muniment.replay import export, planning, providers, runner
from muniment.replay.planning import DEFAULT_CONCURRENCY, MAX_CONCURRENCY, CallSelection


class Command(Subcommand):
    help = """
        Send recorded inputs to a candidate model or prompt, or export them for an evaluation tool.

        It says first how many calls and tokens will go to which provider. The console compares the
        replies.
    """

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument_group("the candidate").add_argument
        add("--model", default="", help="the model to try")
        add("--prompt", metavar="NAME@VERSION", help="the registered prompt to try")
        add("--provider", help="one that the settings name, if there are several")

        add = parser.add_argument_group("which calls").add_argument
        add("--since", type=_parse_start_time, metavar="DATE")
        add("--until", type=_parse_end_time, metavar="DATE", help="that day included")
        add("--from-model", default="", metavar="MODEL", help="the model that they went to")
        add("--from-prompt", default="", metavar="VERSION", help="the prompt version that they had")
        add("--status", choices=Status.values, default="")
        add("--call", type=UUID, metavar="ID", help="only this one")
        add("--fullest", type=int, metavar="N", help="the N that used most of their context window")
        add("--sample", type=int, metavar="N", help="N at random")
        add("--seed", type=int, default=0, help="the same seed gives the same sample")

        add = parser.add_mutually_exclusive_group().add_argument
        add("--dry-run", action="store_true", help="say what would be sent, and stop")
        add("--export", type=Path, metavar="FILE", help="write the calls as JSON Lines; send none")
        add("--resume", type=int, metavar="RUN", help="send what a run has left or failed to send")

        parser.add_argument("--yes", action="store_true", help="do not ask before sending")
        parser.add_argument(
            "--concurrency",
            type=_parse_concurrency,
            metavar="N",
            help=f"calls at once ({DEFAULT_CONCURRENCY})",
        )
        add_purpose_argument(parser, Access.Purpose.QUALITY)
        add_org_argument(parser)
        add_json_argument(parser)

    def handle(self, **options: Any) -> None:
        slug = resolve_organization_slug(options["org"])
        organization = Organization.objects.filter(slug=slug).first()
        if organization is None:
            raise InvalidRequest("Nothing has been recorded in that organization.")
        if options["resume"] is not None:
            self._resume_run(organization, options)
        elif options["export"]:
            self._export_calls(organization, options)
        else:
            self._start_run(organization, options)

    def _start_run(self, organization: Organization, options: Options) -> None:
        prompt = planning.get_prompt(organization, options["prompt"]) if options["prompt"] else None
        provider = providers.get_provider(options["provider"])
        selection = _build_selection(options)
        plan = planning.build_plan(organization, selection, provider, options["model"], prompt)
        notes = [f"Left out: {count:,} {reason}." for reason, count in plan.excluded_counts.items()]
        if not plan.call_count:
            raise InvalidRequest(" ".join(["No recorded call matches.", *notes]))
        text = "\n".join([str(plan), *notes])
        if options["dry_run"]:
            data = {
                "calls": plan.call_count,
                "tokens": plan.token_count,
                "provider": provider.name,
                "left_out": plan.excluded_counts,
            }
            self.write_result(data, text)
            return
        self.write_notice(text)
        if not (options["yes"] or self._confirm_sending()):
            raise InvalidRequest("Nothing was sent. Give --yes to send without being asked.")
        run = planning.create_run(
            plan,
            by=get_actor(options),
            purpose=options["purpose"],
            concurrency=options["concurrency"] or DEFAULT_CONCURRENCY,
        )
        self._execute_run(run)

    def _confirm_sending(self) -> bool:
        return sys.stdin.isatty() and self.read_answer("Send them? [y/N] ") in ("y", "yes")

    def _resume_run(self, organization: Organization, options: Options) -> None:
        has_candidate = options["model"] or options["prompt"] or options["provider"]
        if has_candidate or _build_selection(options) != CallSelection():
            raise InvalidRequest(
                "A replay keeps its candidate and calls. To change them, start anew."
            )
        run = runner.reopen_run(organization, options["resume"], options["concurrency"])
        if run.is_running:
            self.write_notice("Checking that no other process is working on it…")
            runner.wait_for_lease_expiry()
        self._execute_run(run)

    def _execute_run(self, run: ReplayRun) -> None:
        self.write_notice(f"If it stops, carry on with `muniment replay --resume {run.pk}`.")
        unfinished_count = run.replays.unfinished().count()
        with self.create_progress_bar(total=unfinished_count, unit="call") as bar:
            runner.execute_run(run, bar.update)
        run.refresh_from_db()
        counts = run.get_counts()
        phrases = [f"{counts['done']:,} replayed, of which {counts['changed']:,} changed"]
        phrases += [
            f"{counts[name]:,} {name}" for name in ("failed", "skipped", "waiting") if counts[name]
        ]
        self.write_result({"run": run.pk, **counts}, f"{run}: {'; '.join(phrases)}.")
        if counts["failed"] or counts["waiting"]:
            cause = run.get_failure_cause() or "it was stopped"
            raise Error(f"Not every call was replayed ({cause.rstrip('.')}).")

    def _export_calls(self, organization: Organization, options: Options) -> None:
        calls = _build_selection(options).select_calls(organization)
        if not (call_count := calls.count()):
            raise InvalidRequest("No recorded call matches.")
        path, exported_count = options["export"], 0
        with create_private_file(path) as file:
            by, purpose = get_actor(options), options["purpose"]
            lines = export.iter_export_lines(calls, by=by, purpose=purpose)
            for line in self.create_progress_bar(lines, total=call_count, unit="call"):
                if line:
                    file.write(line.encode())
                    exported_count += 1
        self.write_result(
            {"calls": exported_count, "skipped": call_count - exported_count},
            f"Wrote {exported_count:,} of {call_count:,} calls to {path}.",
        )


def _build_selection(options: Options) -> CallSelection:
    return CallSelection(
        since=options["since"],
        until=options["until"],
        model=options["from_model"],
        prompt_version=options["from_prompt"],
        status=options["status"],
        call=options["call"],
        fullest=options["fullest"],
        sample=options["sample"],
        seed=options["seed"],
    )


def _parse_concurrency(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_CONCURRENCY:
        raise ArgumentTypeError(f"give a number from 1 to {MAX_CONCURRENCY}")
    return int(text)


def _parse_start_time(text: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError("write it as 2025-03-01, or 2025-03-01T09:30Z") from None
    return timestamp if timestamp.tzinfo else timezone.make_aware(timestamp)


def _parse_end_time(text: str) -> datetime:
    """Parse an exclusive upper bound. A date without a time includes that whole day."""
    is_date = len(text) <= len(date.max.isoformat())
    return _parse_start_time(text) + timedelta(days=1 if is_date else 0)
