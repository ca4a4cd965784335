"""How fast a job queries a server with 20 ms of latency, beside a plain loop and the most that its limits allow.

The server does no work, and clocks each job from its first request to its last reply.

python -m benchmarks.querying
"""

import asyncio
import multiprocessing
import re
import socket
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import orjson
import uvicorn

import seepage
from benchmarks.common import run_job, seconds

LATENCY, BATCH, CONCURRENCY, RECORDS = 0.02, 64, 8, 51_200
spans: list[tuple[float, float]] = []


async def server(scope, receive, send) -> None:
    """The Open Inference Protocol. Under /binary it offers binary tensors."""
    started, message = time.monotonic(), await receive()
    start = message["body"][:200]
    while message.get("more_body"):
        message = await receive()
    if scope["method"] == "POST":
        count = int(re.search(rb'"shape": ?\[(\d+)', start)[1])
        body = {"outputs": [{"name": "logits", "datatype": "FP32", "shape": [count, 2], "data": [0.25, 2.5] * count}]}
        await asyncio.sleep(started + LATENCY - time.monotonic())
        spans.append((started, time.monotonic()))
    elif scope["path"] == "/spans":
        body, spans[:] = list(spans), []
    else:
        body = {"extensions": ["binary_tensor_data"] * scope["path"].startswith("/binary")}
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": orjson.dumps(body)})


def serve(listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(server, log_level="error", lifespan="off")).run([listener])


def compare(client: seepage.Client, http: httpx.Client, folder: Path, width: int, route: str) -> None:
    x, names = np.random.default_rng(0).random((RECORDS, width), dtype=np.float32), []
    for half in np.split(x, 2):
        np.savez(folder / "d.npz", x=half, y=np.arange(len(half)) % 2)
        names.append(client.register_dataset(folder / "d.npz").name)
    url = f"{http.base_url}/{route}/v2/models/m/infer"
    model = client.register_model(
        endpoint={"url": url, "batch_size": BATCH, "concurrency": CONCURRENCY}, sample=names[0]
    )
    rates = []
    for _ in range(3):
        http.get("/spans")
        run_job(client, model.ref, *names, attacks=[{"name": "loss"}])
        # The last request is the check that the model has not changed, made after the attacks.
        times = np.array(http.get("/spans").json()[:-1])
        rates.append(RECORDS / (times.max() - times.min()))
    bodies = [
        {"inputs": [{"name": "x", "shape": [1, width], "datatype": "FP32", "data": row.tolist()}]} for row in x[:100]
    ]
    loop = len(bodies) / seconds(lambda: [http.post(url, json=body).json() for body in bodies])
    rate, allowed = statistics.median(rates), BATCH * CONCURRENCY / LATENCY
    print(
        f"{width:4} values, {route:6}: {rate:,.0f} records/s, "
        f"{rate / loop:.0f} times the loop's {loop:.0f}, {allowed / rate:.2f} times the least time"
    )


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=[listener], daemon=True).start()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    with (
        seepage.embedded([address]) as client,
        httpx.Client(base_url=f"http://{address}") as http,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for width, route in ((30, "json"), (784, "binary"), (784, "json")):
            compare(client, http, Path(scratch), width, route)
