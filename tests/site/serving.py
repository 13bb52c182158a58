"""A folder on loopback, below a sub-path, as a host of project pages would serve it."""

import contextlib
import functools
import http.server
import threading
import time

SUB_PATH = "/courses/lab/"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path):
        is_inside = path.startswith(SUB_PATH)
        return super().translate_path(path.removeprefix(SUB_PATH) if is_inside else "/nowhere")

    def copyfile(self, source, target):
        server = self.server
        with contextlib.suppress(ConnectionError):  # The browser has left the page.
            while piece := source.read(2**18):
                with server.line:  # All requests share one line.
                    server.bytes_sent += len(piece)
                    time.sleep(len(piece) / server.rate if server.rate else 0)
                target.write(piece)

    def send_error(self, *details):
        self.server.missing.append(self.path)
        super().send_error(*details)

    def log_message(self, *details):
        pass


@contextlib.contextmanager
def served(folder, bytes_a_second=None):
    """Yields a server with its `url`, the paths that were `missing`, and its `bytes_sent`."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}{SUB_PATH}"
        server.missing, server.bytes_sent = [], 0
        server.rate, server.line = bytes_a_second, threading.Lock()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
