"""Serve the layers of an .npz as an MLP: kserve_model.py WEIGHTS PORT. It runs in KServe's own environment."""

import sys

import kserve
import numpy as np
import uvicorn
from kserve.utils.utils import get_predict_response


class Mlp(kserve.Model):
    def __init__(self, weights):
        super().__init__("m")
        self.weights, self.ready = dict(np.load(weights)), True

    async def predict(self, payload, headers=None, response_headers=None):
        v2 = isinstance(payload, kserve.InferRequest)
        x = payload.inputs[0].as_numpy() if v2 else np.array(payload["instances"], np.float32)
        hidden = np.maximum(x.reshape(len(x), -1) @ self.weights["1.weight"].T + self.weights["1.bias"], 0)
        logits = hidden @ self.weights["3.weight"].T + self.weights["3.bias"]
        return get_predict_response(payload, logits, self.name)


class OnLoopback(uvicorn.Config):
    """KServe has no option for the address, and would listen on every interface."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"host": "127.0.0.1"})


if __name__ == "__main__":
    uvicorn.Config = OnLoopback
    kserve.ModelServer(http_port=int(sys.argv[2]), enable_grpc=False).start([Mlp(sys.argv[1])])
