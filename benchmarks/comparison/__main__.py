"""`DATA OUT [WORKLOAD...]` runs the comparison over five seeds, and writes its figures and a plot to OUT.

The peers are installed by name into OUT/peers, unless that exists. `gradients`, beside Opacus, is a workload too.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

import seepage
from benchmarks.comparison import classifiers, diffusion
from benchmarks.comparison.plot import plot
from benchmarks.comparison.workloads import WORKLOADS
from benchmarks.lab import Table
from benchmarks.weights import gradients

SEEDS = range(100, 105)
PEERS = ("adversarial-robustness-toolbox", "sacroml", "opacus", "diffusers", "transformers")
TRIALS = {name: partial(classifiers.trial, workload=name) for name in WORKLOADS} | {"diffusion": diffusion.trial}


def installed(folder: Path) -> str:
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"torch=={torch.__version__}", *PEERS], check=True)
    return str(folder / "bin/python")


def main(data: Path, out: Path, *chosen: str) -> None:
    out.mkdir(exist_ok=True)
    python, chosen = installed(out / "peers"), chosen or (*TRIALS, "gradients")
    with seepage.embedded() as client:
        for workload in filter(TRIALS.get, chosen):
            table = Table(workload)
            for seed in SEEDS:
                for row, figures in TRIALS[workload](client, python, data, seed):
                    table.add(row, figures)
                (out / f"{workload}.json").write_text(json.dumps(table.rows))
            table.show()
    if done := {name: json.loads(file.read_text()) for name in TRIALS if (file := out / f"{name}.json").exists()}:
        plot(done, out)
    if "gradients" in chosen:
        subprocess.run([sys.executable, "-m", gradients.__name__, python], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sys.argv[3:])
