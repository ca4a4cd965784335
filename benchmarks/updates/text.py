"""Table 2's IMDb row (Maas et al.), on a six-layer MiniLM in place of BERT. The argument is the data folder."""

import copy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.lab import Table, lab_for
from benchmarks.training import drawn
from benchmarks.updates.trials import COMBINED, accuracies, audit_update

MODEL, TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 64
EARLIER, SIZE, TRIALS = 1000, 10, 12
FIRST = {"optimizer": "adamw", "learning_rate": 5e-5, "weight_decay": 0.01, "epochs": 1, "batch_size": 8}
UPDATE = {"learning_rate": 5e-6, "epochs": 6}


def fine_tuned(
    model: torch.nn.Module, encoded: dict, labels: np.ndarray, rows: np.ndarray, recipe: dict
) -> torch.nn.Module:
    model = copy.deepcopy(model).train()
    optimiser = torch.optim.AdamW(
        model.parameters(), recipe["learning_rate"], weight_decay=recipe["weight_decay"], fused=True
    )
    for _ in range(recipe["epochs"]):
        for batch in torch.as_tensor(rows)[torch.randperm(len(rows))].split(recipe["batch_size"]):
            optimiser.zero_grad()
            inputs = {name: values[batch] for name, values in encoded.items()}
            model(**inputs, labels=torch.as_tensor(labels)[batch]).loss.backward()
            optimiser.step()
    return model.eval()


def main(data: Path) -> None:
    reviews, table = pd.read_csv(data / "imdb.csv.gz"), Table("IMDb accuracy")
    tokenizer, labels = (
        transformers.AutoTokenizer.from_pretrained(MODEL),
        (reviews["label"] == "pos").to_numpy(int, copy=True),
    )
    encoded = tokenizer(list(reviews["text"]), truncation=True, max_length=TOKENS, padding=True, return_tensors="pt")
    earlier, *draws = drawn(0, len(labels), EARLIER, *[SIZE, SIZE, 4 * SIZE] * TRIALS)
    start = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, id2label={0: "neg", 1: "pos"})
    with lab_for(labels, labels) as lab:

        def register(model: torch.nn.Module) -> str:
            model.save_pretrained(lab.folder / "model")
            tokenizer.save_pretrained(lab.folder / "model")
            return lab.client.register_model(lab.folder / "model", max_tokens=TOKENS).ref

        def records(rows: np.ndarray) -> str:
            reviews.iloc[rows].to_csv(lab.folder / "reviews.csv", index=False)
            return lab.client.register_dataset(lab.folder / "reviews.csv").name

        first = fine_tuned(start, encoded, labels, earlier, FIRST)
        before, recipe = register(first), FIRST | {"update": UPDATE | {"strategy": "sgd-new"}}
        for added, others, spare in zip(*[iter(draws)] * 3, strict=True):
            pair = before, register(fine_tuned(first, encoded, labels, added, FIRST | UPDATE))
            attacks = {"gap": {}, "loss": {}, **COMBINED, "update-attribution": {}}
            table.add("sgd-new", accuracies(audit_update(lab, *pair, records(added), records(others), attacks)))
            report = audit_update(lab, *pair, records(added), records(spare), {"update-ratio": {}}, recipe=recipe)
            table.add("sgd-new", accuracies(report, "transfer", " (transfer)"))
    table.show()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
