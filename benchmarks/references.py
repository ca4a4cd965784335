"""`lira`, `rmia` and `gradient-attribution` beside SACRO-ML's online LiRA, on the Fashion-MNIST MLP.

The argument is the peers' Python.
"""

import sys
import time

import numpy as np
import torch

from attacks.grading.roc import Roc
from benchmarks import fashion
from benchmarks.common import peak_memory, run_peer
from benchmarks.lab import Table, lab_for
from benchmarks.training import drawn

SEEDS, SIZE, REFERENCES = 5, 2000, 16
JOBS = {
    "audit by attribution": ["gradient-attribution"],
    "audit by references": ["loss", "lira", "rmia"],
    "the same again": ["loss", "lira", "rmia"],
}


def main(peers: str) -> None:
    table, member = Table(f"{REFERENCES} references"), np.arange(2 * SIZE) < SIZE
    with lab_for(*fashion.load()) as lab:
        for seed in range(SEEDS):
            inside, outside = drawn(seed, len(lab.y), SIZE, SIZE)
            model = fashion.train(fashion.mlp(), lab.x[inside], lab.y[inside], fashion.RECIPE["epochs"])
            inputs = lab.model(model), lab.records(inside), lab.records(outside)
            results = {}
            for name, attacks in JOBS.items():
                started = time.perf_counter()
                results |= lab.audit(*inputs, {attack: {} for attack in attacks}, recipe=fashion.RECIPE).results
                table.add(name, {"seconds": time.perf_counter() - started})
            for name, result in results.items():
                rates = {"1%": result.tpr_at_1pct_fpr.value, "0.1%": result.tpr_at_01pct_fpr.value}
                table.add(name, {"AUC": result.auc.value, **rates})

            torch.save(model.state_dict(), lab.folder / "peer.pt")
            arrays = {
                "X_train": lab.x[inside],
                "y_train": lab.y[inside],
                "X_test": lab.x[outside],
                "y_test": lab.y[outside],
            }
            np.savez(lab.folder / "peer.npz", **arrays)
            for setting, found in run_peer(peers, "sacroml_lira", "mlp", lab.folder, REFERENCES).items():
                roc = Roc.of(np.array(found["scores"]), member)
                rates = {"1%": roc.tpr_at(0.01).value, "0.1%": roc.tpr_at(0.001).value}
                table.add(f"SACRO-ML {setting}", {"AUC": roc.auc().value, **rates, "seconds": found["seconds"]})
        table.show()
        for seed, count in enumerate((4, 64), start=1):
            with peak_memory() as peak:
                lab.audit(*inputs, {"lira": {"references": count}}, recipe=fashion.RECIPE, seed=seed)
            print(f"{count} references: {peak[0]:.0f} MB in the largest process")


if __name__ == "__main__":
    main(sys.argv[1])
