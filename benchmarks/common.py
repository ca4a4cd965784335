"""What the benchmarks share."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

import seepage
from seepage.schemas.reports import Report

# The attacks that need neither weights nor training, whatever the records are.
ON_OUTPUTS = ("confidence", "entropy", "gap", "loss", "quantile")


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    time.sleep(0.1)  # For the idle threads of whatever ran before to stop spinning.
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def run_job(client: seepage.Client, model: str, members: str | None, non_members: str, **more: Any) -> Report:
    job = client.wait(
        client.submit(seepage.JobRequest(model=model, members=members, non_members=non_members, **more)).id
    )
    if job.status != "succeeded":
        raise RuntimeError(job.error)
    return client.result(job.id)


def run_peer(python: str, script: str, *arguments: object) -> Any:
    """Run a script of `benchmarks/peers` in the peers' own environment, and read the JSON that it prints last."""
    command = [python, "-m", f"benchmarks.peers.{script}", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def run_command(*arguments: object, folder: Path) -> str:
    """One `seepage audit` of the attacks on outputs, from cold, summed up in a line."""
    command = [Path(sys.executable).with_name("seepage"), "audit", *map(str, arguments), "--out", "out"]
    command += [f"--attack={name}" for name in ON_OUTPUTS]
    with peak_memory() as peak:
        took = seconds(subprocess.run, command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
    report = Report.model_validate_json((folder / "out/report.json").read_bytes())
    figures = (
        f"{name} AUC {report.results[name].auc.value:.3f} TPR {report.results[name].tpr_at_1pct_fpr.value:.3f}"
        for name in ("loss", "quantile")
    )
    return f"{report.verdict}, {took:.1f} s, {peak[0]:.0f} MB; {'; '.join(figures)}"


@contextmanager
def costing(command: str = "") -> Iterator[dict[str, float]]:
    """Filled in when the block ends: its seconds, and its `peak_memory`."""
    cost: dict[str, float] = {}
    with peak_memory(command) as peak:
        started = time.perf_counter()
        yield cost
        cost |= {"seconds": time.perf_counter() - started, "MB": peak[0]}


@contextmanager
def peak_memory(command: str = "") -> Iterator[list[float]]:
    """The largest resident size, in MB, of any one process below this one that has `command` in its command line."""
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                ours = [it for it in psutil.Process().children(recursive=True) if command in " ".join(it.cmdline())]
                peak[0] = max([peak[0], *(child.memory_info().rss / 1e6 for child in ours)])

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
