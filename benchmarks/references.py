"""What references cost on the Fashion-MNIST MLP: a job that is repeated, and memory as their number grows."""

from benchmarks import fashion
from benchmarks.common import peak_memory, seconds
from benchmarks.lab import lab_for
from benchmarks.training import drawn

SIZE = 2000


def main() -> None:
    with lab_for(*fashion.load()) as lab:
        inside, outside = drawn(0, len(lab.y), SIZE, SIZE)
        model = fashion.train(fashion.mlp(), lab.x[inside], lab.y[inside], fashion.RECIPE["epochs"])
        inputs = lab.model(model), lab.records(inside), lab.records(outside)
        for seed, count in ((0, 16), (0, 16), (1, 4), (2, 64)):
            attacks = {name: {"references": count} for name in ("lira", "rmia")} | {"loss": {}}
            with peak_memory() as peak:
                took = seconds(lab.audit, *inputs, attacks, recipe=fashion.RECIPE, seed=seed)
            print(f"{count} references, seed {seed}: {took:.1f} s, and {peak[0]:.0f} MB in the largest process")


if __name__ == "__main__":
    main()
