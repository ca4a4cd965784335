"""`gradient-attribution` on many records: time, memory, and what solving in blocks costs. Fashion-MNIST MLPs."""

import time

from benchmarks import fashion
from benchmarks.common import peak_memory
from benchmarks.lab import figures_of, lab_for
from benchmarks.training import drawn

# Members, non-members, and the options of each audit of that model.
CASES = [(5000, 1000, [{}]), (50_000, 10_000, [{}]), (6000, 6000, [{}, {"block": 12_000}])]


def main() -> None:
    with lab_for(*fashion.load()) as lab:
        for members, others, settings in CASES:
            inside, outside = drawn(0, len(lab.y), members, others)
            model = fashion.train(fashion.mlp(), lab.x[inside], lab.y[inside], fashion.RECIPE["epochs"])
            inputs = lab.model(model), lab.records(inside), lab.records(outside)
            for options in settings:
                with peak_memory() as peak:
                    started = time.perf_counter()
                    results = lab.audit(*inputs, {"gradient-attribution": options, "loss": {}}).results
                    took = time.perf_counter() - started
                found = results["gradient-attribution"]
                print(
                    f"{members} + {others} {options}: attack {found.seconds:.1f} s, job {took:.1f} s, "
                    f"{peak[0]:.0f} MB; {figures_of(found)}; loss {figures_of(results['loss'])}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
