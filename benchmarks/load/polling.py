"""200 clients: polling alone, beside a bare route, and then polling and submitting while a worker runs."""

import asyncio
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.deployments import composed
from tests.support.faults import register, request, write_inputs
from tests.support.processes import answers, free_port, running

CLIENTS, SECONDS = 200, 10


async def load(port: int, keys: list[str], job: str, submit_every: int = 0) -> Counter[int]:
    """Replies by status. Each client keeps one connection, and is written to cost little beside the server."""
    statuses, deadline, body = Counter[int](), time.monotonic() + SECONDS, request(2).model_dump_json()

    async def client(number: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {keys[number]}\r\nContent-Type: application/json\r\n"
        poll, post = f"GET /v1/jobs/{job} {head}\r\n", f"POST /v1/jobs {head}Content-Length: {len(body)}\r\n\r\n{body}"
        while time.monotonic() < deadline:
            writer.write((post if submit_every and (number := number + 1) % submit_every == 0 else poll).encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1])))
            statuses[int(reply[9:12])] += 1
        writer.close()

    await asyncio.gather(*map(client, range(CLIENTS)))
    return statuses


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, composed(folder := Path(scratch)) as deployment:
        write_inputs(folder)
        client, ours, bare = register(deployment.client(), folder), int(deployment.url.rpartition(":")[2]), free_port()
        job, asked = client.run(request(2)).job, {"name": "client", "role": "submit"}
        keys = [client.request("POST", "/keys", json=asked).json()["secret"] for _ in range(CLIENTS)]
        command = [sys.executable, "-m", "uvicorn", "benchmarks.load.bare:app", "--port", str(bare), "--no-access-log"]
        environment = os.environ | {"DATABASE": deployment.settings["SEEPAGE_DATABASE_URL"]}
        with running(command, folder / "bare.log", lambda: answers(f"http://127.0.0.1:{bare}/docs"), env=environment):
            rates = {name: asyncio.run(load(port, keys, job)) for name, port in (("bare", bare), ("Seepage", ours))}
        for name, statuses in rates.items():
            print(f"{name}: {statuses[200] / SECONDS:.0f} polls a second, {dict(statuses)}")
        print(f"polling and submitting: {dict(asyncio.run(load(ours, keys, job, submit_every=10)))}")


if __name__ == "__main__":
    main()
