#!/bin/sh
# A pipeline's step: audit a new model, keep the reports, and stop the pipeline unless it passes.
# It needs SEEPAGE_SERVER, and a key with the submit role in SEEPAGE_API_KEY.
set -eu

version=$(seepage models register classifier model.pt2 --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["version"])')
seepage audit --model "classifier:$version" --members train.npz --non-members holdout.npz \
    --out audit --export junit --export summary --export model-card
