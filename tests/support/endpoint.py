"""A model server on loopback that speaks each protocol, and misbehaves on request."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

HEADER_LENGTH = "Inference-Header-Content-Length"


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, predict, latency=0.0, binary=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.predict, self.latency, self.binary = predict, latency, binary
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.interfere = lambda request, records: None
        """Returns a status and headers to answer with, in place of the model."""
        self.version = "1"
        self.answered, self.started, self.in_flight, self.most_in_flight = [], [], 0, 0
        self.lock = threading.Lock()

    @property
    def records(self):
        return sum(map(len, self.answered))

    def handle_error(self, request, client_address):
        """A runner that is killed leaves its connections broken."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        described = {
            "/v2": {"extensions": ["binary_tensor_data"] * self.server.binary},
            "/v2/models/m": {"inputs": [{"name": "pixels", "datatype": "FP32", "shape": [-1, 1, 8, 8]}]},
        }
        self.reply(200 if self.path in described else 404, described.get(self.path, {}))

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        length = int(self.headers.get(HEADER_LENGTH, len(raw)))
        route = self.path.partition("?")[0].rpartition("/")[2].rpartition(":")[2]
        records, respond = getattr(self, f"route_{route}")(json.loads(raw[:length]), raw[length:])
        with server.lock:
            server.started.append(time.monotonic())
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.latency)
        with server.lock:
            server.in_flight -= 1
            refusal = server.interfere(self, records)
            if not refusal:
                server.answered.append(records)
        if refusal:
            self.reply(refusal[0], {"error": f"refused {self.headers.get('Authorization')}"}, refusal[1])
        else:
            respond(server.predict(records))

    def route_infer(self, body, binary):
        (tensor,) = body["inputs"]
        assert (tensor["name"], bool(binary)) == ("pixels", self.server.binary)
        x = np.frombuffer(binary, "<f4") if binary else np.array(tensor["data"], np.float32)

        def respond(scores):
            output = {"name": "logits", "datatype": "FP32", "shape": scores.shape}
            label = {"name": "label", "datatype": "INT64", "shape": [len(scores)]}
            if not binary:
                outputs = [label | {"data": scores.argmax(1).tolist()}, output | {"data": scores.ravel().tolist()}]
                return self.reply(200, {"model_version": self.server.version, "outputs": outputs})
            raws = [scores.argmax(1).astype("<i8").tobytes(), scores.astype("<f4").tobytes()]
            outputs = [
                item | {"parameters": {"binary_data_size": len(raw)}}
                for item, raw in zip((label, output), raws, strict=True)
            ]
            header = json.dumps({"outputs": outputs}).encode()
            return self.reply(200, b"".join([header, *raws]), {HEADER_LENGTH: len(header)})

        return x.reshape(tensor["shape"]), respond

    def route_predict(self, body, _):
        return np.array(body["instances"], np.float32), lambda rows: self.reply(200, {"predictions": rows})

    def route_invocations(self, body, _):
        return np.array(body["inputs"], np.float32), lambda rows: self.reply(200, {"predictions": rows})

    def route_custom(self, body, _):
        return np.array(body["job"]["x"], np.float32), lambda rows: self.reply(
            200, {"items": [{"z": row} for row in rows]}
        )

    def route_one(self, body, _):
        return np.array([body["x"]], np.float32), lambda rows: self.reply(200, {"z": rows[0]})

    def route_text(self, body, _):
        single = isinstance(body["inputs"], str)
        return [body["inputs"]] if single else body["inputs"], lambda rows: self.reply(200, rows)

    def route_image(self, body, _):
        image = Image.open(io.BytesIO(base64.b64decode(body["inputs"]))).convert("L").resize((8, 8))
        return np.asarray(image, np.float32)[None, None] / 255, lambda rows: self.reply(200, rows[0])

    def reply(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body, default=lambda value: value.tolist()).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)


@contextmanager
def endpoint(predict, **options):
    with Endpoint(predict, **options) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
