"""A workload's model and records, as a peer opens them."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import cifar, fashion

NETWORKS = {
    "mlp": (fashion.mlp, fashion.RECIPE),
    "cnn": (partial(cifar.cnn, 100), fashion.RECIPE | {"learning_rate": 0.03, "epochs": 25, "batch_size": 32}),
}
TOKENS = 32


def load(workload: str, folder: Path) -> tuple[Any, dict[str, np.ndarray]]:
    if workload == "distilbert":
        return _text(folder)
    if workload not in NETWORKS:
        return pickle.loads((folder / "peer.pkl").read_bytes()), dict(np.load(folder / "peer.npz"))
    model = NETWORKS[workload][0]()
    model.load_state_dict(torch.load(folder / "peer.pt"))
    return model.eval(), dict(np.load(folder / "peer.npz"))


def _text(folder: Path) -> tuple[Any, dict[str, np.ndarray]]:
    import pandas as pd
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "model").eval()
    data = {}
    for side, name in (("train", "members"), ("test", "others")):
        reviews = pd.read_csv(folder / name)
        tokens = tokenizer(list(reviews["text"]), truncation=True, max_length=TOKENS, padding="max_length")
        data |= {f"X_{side}": np.array(tokens["input_ids"]), f"y_{side}": reviews["label"].to_numpy()}
    return lambda ids: network(ids, ids != tokenizer.pad_token_id).logits, data
