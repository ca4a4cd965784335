"""Register models as a team does, one for each line of input: `FILE NAME TAGS`. It runs in MLflow's own environment."""

import json
import sys

import mlflow
import skops.io

for line in sys.stdin:
    file, name, tags = line.split(" ", 2)
    model = skops.io.load(file, trusted=(trusted := skops.io.get_untrusted_types(file=file)))
    with mlflow.start_run():
        logged = mlflow.sklearn.log_model(model, name="model", pip_requirements=[], skops_trusted_types=trusted)
    print("registered", mlflow.register_model(logged.model_uri, name, tags=json.loads(tags)).version, flush=True)
