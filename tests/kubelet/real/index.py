"""A package index on the node's own network, which is also a proxy that leads only to itself.

Usage, inside the node: python -m tests.kubelet.real.index WHEELS
"""

import base64
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import parse_wheel_filename

from tests.kubelet.real.images import REPOSITORY
from tests.kubelet.real.settings import NODE_ADDRESS

LOGIN = "reader:hunter2"


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return self.send_error(401)
        wheels, name = Path(sys.argv[1]), Path(urlsplit(self.path).path).name
        if name.endswith(".whl"):
            content = (wheels / name).read_bytes()
        else:
            files = (w.name for w in wheels.iterdir() if parse_wheel_filename(w.name)[0] == name)
            content = "".join(f'<a href="/{file}">{file}</a>' for file in files).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)


@contextmanager
def serving(node, wheels):
    """Yields the index's host and port."""
    command = node.inside("env", f"--chdir={REPOSITORY}", sys.executable, "-m", __name__, wheels)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


if __name__ == "__main__":
    server = ThreadingHTTPServer((NODE_ADDRESS, 0), Index)
    print(f"{NODE_ADDRESS}:{server.server_port}", flush=True)
    server.serve_forever()
