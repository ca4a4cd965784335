"""A server on loopback that notes each POST and answers with the next status that it was given."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
        self.reply(self.server.statuses.pop(0) if self.server.statuses else 200)

    def do_GET(self):
        self.server.received.append((dict(self.headers), b""))
        self.reply(200, self.server.content)

    def reply(self, status, content=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def receiver(*statuses, content=b""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses, server.content = [], list(statuses), content
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
