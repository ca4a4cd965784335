"""One sharded job on one single-thread worker, and then on two."""

import tempfile
from pathlib import Path

import numpy as np

import seepage
from benchmarks import fashion
from benchmarks.common import seconds
from tests.support.deployments import composed

SIZE, REFERENCES = 2000, 32


def main() -> None:
    x, y = fashion.load()
    with tempfile.TemporaryDirectory() as scratch, composed(folder := Path(scratch), OMP_NUM_THREADS="1") as deployment:
        client = deployment.client()
        for name, rows in (("train", slice(SIZE)), ("holdout", slice(SIZE, 2 * SIZE))):
            np.savez(folder / "data.npz", x=x[rows], y=y[rows])
            client.register_dataset(folder / "data.npz", name)
        network = fashion.train(fashion.mlp(), x[:SIZE], y[:SIZE], fashion.RECIPE["epochs"])
        inputs = client.register_model(seepage.export_model(network, folder / "model.pt2", x)), "train", "holdout"
        job = {"attacks": [{"name": "lira", "options": {"references": REFERENCES}}], "recipe": fashion.RECIPE}
        one = seconds(client.audit, *inputs, **job, seed=1)
        with deployment.start_worker():
            two = seconds(client.audit, *inputs, **job, seed=2)
    print(f"{REFERENCES} references: {one:.1f} s on one worker and {two:.1f} s on two, {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()
