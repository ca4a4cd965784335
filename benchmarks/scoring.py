"""Records a second from an opened dataset to log-probabilities, beside each runtime on arrays already in memory.

The runtime gets its best batch size, and the two take turns.

python -m benchmarks.scoring DATA_FOLDER
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import torch
import transformers
import xgboost

import seepage
from benchmarks import fashion, workloads
from benchmarks.common import seconds
from models_registry.data.opening import open_records
from models_registry.feed import plan_feed
from models_registry.loading import load_target
from models_registry.probe import probe
from models_registry.scoring import ask
from models_registry.target import Loading
from seepage.schemas.datasets import DatasetSpec
from seepage.schemas.models import ModelSpec


def compare(
    name: str, model: Path, data: Path, own: Callable, inputs, sizes: Sequence[int], turns: int = 11, **spec
) -> None:
    target, records = (
        load_target(model, Loading(ModelSpec(), "cpu", unpacked=True)),
        open_records(data, DatasetSpec(**spec)),
    )
    info, described = probe(target, ModelSpec()), records.describe()
    feed, rows = plan_feed(target.inputs, None, described, described), np.arange(len(records))
    classes = [str(number) for number in range(info.class_count)]

    def theirs(size: int) -> None:
        for start in range(0, len(inputs), size):
            own(inputs[start : start + size])

    with torch.inference_mode():
        best = min(sizes, key=lambda size: seconds(theirs, size))
        times = [
            (seconds(list, ask(target, records, feed, rows, info.output, classes)), seconds(theirs, best))
            for _ in range(turns)
        ]
    ours, runtime = len(rows) / np.median(times, axis=0)
    print(
        f"{name:18} {ours:10,.0f} records/s, runtime {runtime:10,.0f} at batch {best}: {ours / runtime:.0%}", flush=True
    )


def main(shared: Path, folder: Path) -> None:
    x, y = (array[:20_000] for array in fashion.load())
    np.savez(folder / "images.npz", x=x, y=y)
    for network in (fashion.cnn, fashion.mlp):
        model, sizes = network().eval(), (64, 256, 1024, 4096)
        module = torch.export.load(seepage.export_model(model, folder / "m.pt2", x)).module()
        compare(f"pt2 {network.__name__}", folder / "m.pt2", folder / "images.npz", module, torch.as_tensor(x), sizes)
        torch.onnx.export(
            model,
            (torch.as_tensor(x[:2]),),
            folder / "m.onnx",
            dynamic_shapes=({0: torch.export.Dim.AUTO},),
            input_names=["x"],
            verbose=False,
        )
        session = onnxruntime.InferenceSession(folder / "m.onnx")
        compare(
            f"ONNX {network.__name__}",
            folder / "m.onnx",
            folder / "images.npz",
            lambda batch, run=session.run: run(None, {"x": batch}),
            x,
            sizes,
        )

    adult = workloads.adult(shared)
    forest = workloads.forest(adult)
    compare(
        "forest",
        seepage.export_model(forest, folder / "m.skops"),
        shared / "adult-train.csv.gz",
        forest.predict_proba,
        adult,
        (4096, len(adult)),
        label="15",
    )

    table = workloads.rare_positives(500_000, seed=0)
    table.to_parquet(folder / "table.parquet")
    labels, sizes = table.pop("label"), (16_384, 131_072, len(table))
    booster = xgboost.XGBClassifier().fit(table[:100_000], labels[:100_000]).get_booster()
    compare(
        "XGBoost",
        seepage.export_model(booster, folder / "m.ubj"),
        folder / "table.parquet",
        booster.inplace_predict,
        table,
        sizes,
    )
    booster = lightgbm.LGBMClassifier(verbose=-1).fit(table[:100_000], labels[:100_000]).booster_
    compare(
        "LightGBM",
        seepage.export_model(booster, folder / "m.txt"),
        folder / "table.parquet",
        booster.predict,
        table,
        sizes,
    )

    reviews = pd.read_csv(shared / "imdb.csv.gz")[:96]
    reviews.to_csv(folder / "reviews.csv", index=False)
    classify = transformers.pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", truncation=True
    )
    classify.save_pretrained(folder / "hf")
    compare(
        "DistilBERT",
        folder / "hf",
        folder / "reviews.csv",
        lambda texts: classify(texts, batch_size=len(texts)),
        list(reviews["text"]),
        (1, 8),
        turns=1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
