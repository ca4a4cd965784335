"""ART's learned black-box attack: `WORKLOAD FOLDER`. It prints each setting's scores and seconds.

Each half of the records is scored by an attack model that knows the membership of the other half.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from art.attacks.inference.membership_inference import MembershipInferenceBlackBox
from art.estimators.classification import BlackBoxClassifier

from benchmarks.peers.models import load

LEARNERS = ("rf", "gb", "lr", "nn")


class Answered(BlackBoxClassifier):
    """The model is asked once, and a record is its row."""

    def __init__(self, answers: np.ndarray) -> None:
        super().__init__(lambda rows: answers[rows[:, 0].astype(int)], (1,), answers.shape[1])
        self.answers = answers

    def compute_loss(self, x: np.ndarray, y: np.ndarray, **_: object) -> np.ndarray:
        return -np.log((self.answers[x[:, 0].astype(int)] * y).sum(1).clip(min=1e-30))


def main(workload: str, folder: Path) -> None:
    model, data = load(workload, folder)
    x, y = (np.concatenate([data[f"{part}_train"], data[f"{part}_test"]]) for part in "Xy")
    member, started = np.arange(len(y)) < len(data["y_train"]), time.perf_counter()
    with torch.no_grad():
        if hasattr(model, "predict_proba"):
            answers = model.predict_proba(x)
        else:
            answers = torch.cat([model(batch) for batch in torch.as_tensor(x).split(128)]).double().softmax(1).numpy()
    asking, found = time.perf_counter() - started, {}
    estimator = Answered(answers)
    rows = np.arange(len(y), dtype=np.float32)[:, None]
    for kind in ("prediction", "loss"):
        for learner in LEARNERS:
            started, scores, half = time.perf_counter(), np.zeros(len(y)), np.arange(len(y)) % 2 == 0
            for known in (half, ~half):
                inside, outside = known & member, known & ~member
                attack = MembershipInferenceBlackBox(
                    estimator, kind, learner, nn_model_epochs=20, nn_model_learning_rate=1e-3
                )
                attack.fit(rows[inside], y[inside], rows[outside], y[outside])
                scores[~known] = attack.infer(rows[~known], y[~known], probabilities=True)[:, -1]
            found[f"{kind}, {learner}"] = {"scores": scores.tolist(), "seconds": asking + time.perf_counter() - started}
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
