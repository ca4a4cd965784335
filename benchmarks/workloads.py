"""Train three models as their owners would, and audit each by one command.

Adult is by Becker and Kohavi (UCI), and the IMDb reviews by Maas et al. The 5 million rows are synthetic.

python -m benchmarks.workloads DATA_FOLDER [forest|boosting|distilbert]...
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import torch
import transformers
import xgboost
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import seepage
from attacks.hardware import has_bfloat16
from benchmarks.common import run_command

DISTILBERT = "distilbert/distilbert-base-uncased"
ADULT_COLUMNS = """age workclass fnlwgt education education-num marital-status occupation relationship race sex
    capital-gain capital-loss hours-per-week native-country income"""


def adult(shared: Path) -> pd.DataFrame:
    return pd.read_csv(shared / "adult-train.csv.gz", names=ADULT_COLUMNS.split(), skipinitialspace=True, na_values="?")


def forest(frame: pd.DataFrame) -> Pipeline:
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
        remainder="passthrough",
        sparse_threshold=0,
    )
    return make_pipeline(encode, RandomForestClassifier(n_jobs=-1, random_state=0)).fit(
        frame.drop(columns="income"), frame["income"]
    )


def rare_positives(rows: int, seed: int) -> pd.DataFrame:
    """20 features with a tenth of the cells missing, and 1% positives."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 20), dtype=np.float32)
    risk = x[:, 0] + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) + random.standard_normal(rows)
    x[random.random(x.shape, dtype=np.float32) < 0.1] = np.nan
    return pd.DataFrame(x).add_prefix("f").assign(label=(risk > np.quantile(risk, 0.99)).astype(int))


def fine_tuned(reviews: pd.DataFrame, tokens: int, folder: Path) -> None:
    """DistilBERT, for three epochs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT).train()
    inputs = tokenizer(list(reviews["text"]), truncation=True, max_length=tokens, padding=True, return_tensors="pt")
    labels = torch.tensor(pd.factorize(reviews["label"], sort=True)[0])
    optimiser = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    for batch in (batch for _ in range(3) for batch in torch.randperm(len(labels)).split(16)):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu")):
            loss = model(inputs["input_ids"][batch], inputs["attention_mask"][batch], labels=labels[batch]).loss
        loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def audit_forest(shared: Path, folder: Path) -> str:
    """The files are as published: no header, `?` for missing, and test labels that end in a full stop."""
    seepage.export_model(forest(adult(shared)), folder / "model.skops")
    data = ("--members", shared / "adult-train.csv.gz", "--non-members", shared / "adult-test.csv.gz")
    return run_command("--model", "model.skops", *data, "--label", "15", folder=folder)


def audit_boosting(shared: Path, folder: Path) -> str:
    for name, rows in (("test", 500_000), ("train", 5_000_000)):
        frame = rare_positives(rows, seed=rows)
        pyarrow.csv.write_csv(pyarrow.table(frame), folder / f"{name}.csv")
    xgboost.XGBClassifier().fit(frame.drop(columns="label"), frame["label"]).save_model(folder / "model.json")
    return run_command("--model", "model.json", "--members", "train.csv", "--non-members", "test.csv", folder=folder)


def audit_distilbert(shared: Path, folder: Path) -> str:
    """Three epochs on 800 reviews, cut at 128 tokens."""
    torch.manual_seed(0)
    reviews = pd.read_csv(shared / "imdb.csv.gz").sample(1600, random_state=0)
    reviews[:800].to_csv(folder / "train.csv", index=False)
    reviews[800:].to_csv(folder / "test.csv", index=False)
    fine_tuned(reviews[:800], 128, folder / "model")
    return run_command("--model", "model", "--members", "train.csv", "--non-members", "test.csv", folder=folder)


if __name__ == "__main__":
    for name in sys.argv[2:] or ("forest", "boosting", "distilbert"):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{name}: {globals()[f'audit_{name}'](Path(sys.argv[1]).resolve(), Path(scratch))}", flush=True)
