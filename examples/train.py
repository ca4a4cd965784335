"""A training script that reserves a holdout, audits what it trained, and exits with an error unless that passes.

It needs SEEPAGE_SERVER, and a key with the submit role in SEEPAGE_API_KEY.
"""

import sys

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import seepage

x, y = make_classification(10_000, random_state=0)
train, holdout = seepage.reserve_holdout(range(len(x)), share=0.25)  # Pass your records' own ids.
model = LogisticRegression().fit(x[train], y[train])

np.savez("train.npz", x=x[train], y=y[train])
np.savez("holdout.npz", x=x[holdout], y=y[holdout])
with seepage.Client() as client:
    report = client.audit(
        client.register_model(seepage.export_model(model, "model.skops"), "classifier"),
        members=client.register_dataset("train.npz"),
        non_members=client.register_dataset("holdout.npz"),
    )
    client.download(report.job, "audit")
print(report.verdict)
sys.exit(report.verdict != "pass")
