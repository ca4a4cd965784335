"""What `seepage audit` shows: a progress bar on standard error, and a plan or a summary on standard output."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from seepage.errors import printable
from seepage.schemas.jobs import Job, Plan
from seepage.schemas.policies import LIMITED
from seepage.schemas.reports import Report
from seepage.wording import bounded, doing, figure, headline

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
MOST_REASONS = 5

_console = Console(markup=False, emoji=False, highlight=False)


class Activity:
    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
        )
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def show(self, stage: str, fraction: float = 0) -> None:
        self._bar.update(self._task, description=printable(stage), completed=fraction)

    def follow(self, job: Job) -> None:
        self.show(doing(job), job.progress.fraction)

    def uploaded(self, sent: int, size: int) -> None:
        self._bar.update(self._task, completed=sent / size)

    def stop(self) -> None:
        if not self._bar.disable:
            self._bar.stop()


def _say(text: str, style: str | None = None) -> None:
    _console.print(printable(text), style=style, soft_wrap=True)


def show_table(rows: Sequence[Mapping[str, object]]) -> None:
    table = Table(*(Column(name, overflow="fold") for name in (rows[0] if rows else ())), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable("" if value is None else str(value)) for value in row.values()))
    _console.print(table if rows else "There are none.")


def show_plan(plan: Plan) -> None:
    _say("Attacks", "bold")
    for attack in plan.attacks:
        _say(f"  {attack.name} {', '.join(f'{key}={value}' for key, value in attack.options.items())}".rstrip())
    _say("Not run", "bold")
    for omission in plan.skipped:
        _say(f"  {omission.name}: {omission.reason}")
    _say("Sample", "bold")
    for part in plan.sets:
        _say(f"  {part.role}: {part.sampled:,} of {part.records:,} records of {part.dataset}")
    _say("Cost", "bold")
    _say(f"  {plan.queries:,} queries, and at most about {plan.estimated_seconds:,.1f} s in the model")
    if plan.references or plan.rehearses_update:
        _say(f"  {plan.references} reference models" + (", and a rehearsed update" if plan.rehearses_update else ""))
    for transfer in plan.transfers:
        _say(f"  {transfer.url} would be sent {transfer.records:,} records in {transfer.queries:,} queries")
    _say(f"A pass {'can' if plan.pass_reachable else 'cannot'} be reached.", "bold")
    for obstacle in plan.obstacles:
        _say(f"  {obstacle}")


def show_report(report: Report, out: Path | None) -> None:
    table = Table(
        Column("Attack", no_wrap=True),
        *LIMITED.values(),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for name, result in report.memberships.items():
        table.add_row(name, *(bounded(getattr(result, rate)) for rate in LIMITED))
    table.add_row("limit", *(figure(getattr(report.policy.limits, rate)) for rate in LIMITED), style="dim")
    if report.memberships:
        _console.print(table)
    if report.extractions:
        table = Table(
            "Extraction", "Extracted", "Control", "Candidates", "A minute", box=box.SIMPLE_HEAD, pad_edge=False
        )
        for name, drawn in report.extractions.items():
            counts = (drawn.extracted, drawn.control_matches, drawn.candidates)
            table.add_row(name, *(f"{count:,}" for count in counts), f"{drawn.efficiency:.1f}")
        _console.print(table)
    _say(f"{report.verdict.upper()}: {headline(report)}", STYLES[report.verdict])
    shown = report.reasons[:MOST_REASONS]
    for reason in shown:
        _say(f"  - {reason.message}")
    if len(report.reasons) > len(shown):
        _say(f"  - and {len(report.reasons) - len(shown)} more, in the report")
    for remedy in dict.fromkeys(reason.remedy for reason in shown if reason.remedy):
        _say(f"What to do: {remedy}")
    for reason in report.waived:
        _say(f"Waived ({reason.remedy}): {reason.message}")
    for part in report.controls.left_out:
        if part.in_both_sets:
            _say(f"Left out: {part.in_both_sets:,} {part.role} records that are on both sides.")
    if report.epsilon and report.policy.epsilon is not None:
        _say(f"Epsilon is at least {report.epsilon.lower_bound:.2f}, against a claim of {report.policy.epsilon:g}.")
    if report.snapshot:
        _say(f"Snapshot: {report.snapshot}")
    _say(f"Report: {out / 'report.html'}" if out else "Add --out DIR for the full report and each record's scores.")
