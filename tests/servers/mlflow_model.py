"""Save a pipeline as MLflow does: mlflow_model.py CSV FOLDER. It runs in MLflow's own environment."""

import sys

import mlflow
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

x = pd.read_csv(sys.argv[1], keep_default_na=False, na_values=[""])
y = x.pop("label")
encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
model = make_pipeline(encoder, RandomForestClassifier(30, random_state=0)).fit(x[:600], y[:600])
mlflow.sklearn.save_model(
    model,
    sys.argv[2],
    signature=mlflow.models.infer_signature(x),
    pyfunc_predict_fn="predict_proba",
    pip_requirements=[],
    skops_trusted_types=["sklearn.tree._tree.Tree"],
)
np.save(f"{sys.argv[2]}.npy", model.predict_proba(x))
