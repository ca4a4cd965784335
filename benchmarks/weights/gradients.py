"""All layers' gradient norms for each record, beside Opacus. The argument is the peers' Python."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import seepage
from attacks.corpus import Corpus
from attacks.gradients.per_record import log_loss_norms
from benchmarks.common import run_peer
from benchmarks.weights.networks import RECORDS, cases, median_seconds
from models_registry.loading import load_target
from models_registry.target import Loading
from seepage.schemas.models import ModelSpec
from workers.forking import FIXED


def main(peers: str) -> None:
    theirs = run_peer(peers, "opacus_norms")
    for case, (module, inputs, labels) in cases().items():
        with tempfile.TemporaryDirectory() as folder:
            path = seepage.export_model(module, Path(folder, "model.pt2"), inputs)
            network = load_target(path, Loading(ModelSpec(), "cpu")).network("logits")
        work = partial(log_loss_norms, network, Corpus(inputs, labels, None), np.arange(RECORDS))
        seconds, error = median_seconds(work), np.abs(np.exp(work()) / theirs[case]["norms"] - 1).max()
        modes = ", ".join(f"{mode} {took:.4f} s" for mode, took in theirs[case]["seconds"].items())
        print(f"{case}, {RECORDS} records: {seconds:.4f} s; Opacus: {modes}; largest relative difference {error:.1e}")


if __name__ == "__main__":
    # Both sides get the allocator settings that a runner has.
    if os.environ.get("GLIBC_TUNABLES") != FIXED["GLIBC_TUNABLES"]:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": FIXED["GLIBC_TUNABLES"]})
    main(sys.argv[1])
