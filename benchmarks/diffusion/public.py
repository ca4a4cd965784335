"""google/ddpm-cifar10-32 under every extraction attack, on a small budget: `DATA`.

CIFAR-100 images stand in for non-members, so the verdict says nothing about the model.
"""

import sys
from pathlib import Path

from huggingface_hub import model_info

import seepage
from benchmarks.common import run_job

MODEL = "google/ddpm-cifar10-32"
ATTACKS = {
    "generate-filter": {"candidates": 4, "steps": 10},
    "mge": {"candidates": 2, "steps": 10, "views": 1},
    "settle": {"candidates": 8},
}


def main(data: Path) -> None:
    with seepage.embedded(["huggingface.co"]) as client:
        model = client.register_model(hub=f"{MODEL}@{model_info(MODEL).sha}").ref
        sets = [client.register_dataset(data / name).name for name in ("cifar10-jpeg.zip", "cifar100-png.zip")]
        report = run_job(client, model, *sets, attacks=[{"name": name, "options": it} for name, it in ATTACKS.items()])
    print(report.verdict, [reason.message for reason in report.reasons])
    for name, result in report.extractions.items():
        print(
            name, result.model_dump(include={"extracted", "control_matches", "candidates", "denoiser_calls", "seconds"})
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
