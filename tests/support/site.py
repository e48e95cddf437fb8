"""A web server on loopback that serves what a test gives it, and records who asked."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site:
    def __init__(self, port, scheme):
        self.port = port
        self.url = f"{scheme}://127.0.0.1:{port}"
        self.routes = {}  # A path's bytes, or a function from the request to (status, body, headers).
        self.otherwise = lambda _: (404, b"", {})
        self.requests = []

    def serve(self, path, content):
        self.routes[path] = content
        return self.url + path

    def serve_in_order(self, path, *routes):
        """Answer the first request with the first route, and so on. The last route answers all further requests."""
        remaining = list(routes)
        return self.serve(path, lambda request: (remaining.pop(0) if remaining[1:] else remaining[0])(request))

    def redirect(self, path, location):
        return self.serve(path, lambda _: (303, b"", {"Location": location}))


def respond_with(status, body=b"", headers=None):
    """Return a route with a fixed response."""
    return lambda _: (status, body, headers or {})


def drop_connection(_):
    """A route that closes the connection without a response."""
    raise ConnectionAbortedError


@contextmanager
def running_site(ssl_context=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            site.requests.append(self)
            route = site.routes.get(self.path.partition("?")[0], site.otherwise)
            status, body, headers = route(self) if callable(route) else (200, route, {})
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

        def do_HEAD(self):
            self.do_GET()

        def do_PATCH(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        site = Site(server.server_port, "https" if ssl_context else "http")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield site
        server.shutdown()
