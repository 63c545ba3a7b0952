"""A loopback file server that records requests and can misbehave."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = unquote(urlsplit(self.path).path)  # a proxy is sent the whole URL
        server.requests.append((path, dict(self.headers)))
        for text, behaviour in list(server.faults.items()):
            if text in path and behaviour(self) is not False:
                return
        self.serve(path)

    def serve(self, path, limit=None, change=bytes):
        file = self.server.root / path.lstrip("/")
        if not file.is_file():
            return self.answer(404)
        body, tag = change(file.read_bytes()), f'"{file.stat().st_mtime_ns}"'
        if self.headers.get("If-None-Match") == tag:
            return self.answer(304)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"ETag": tag, **({"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {})}
        return self.answer(206 if start else 200, body[start:], headers, limit)

    def answer(self, status, body=b"", headers=None, limit=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:limit])

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`faults` maps a part of a path to a function of the handler, which returns False to let the request through."""

    request_queue_size = 128

    def __init__(self, root: Path, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.requests, self.faults = root, [], {}
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # clients are killed on purpose

    def downloads(self):
        return [path for path, _ in self.requests if path.endswith((".bz2", ".conda"))]
