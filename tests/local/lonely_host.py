"""Run in an empty network namespace: serve a page, and have a pod try to fetch it."""

import http.server
import socket
import subprocess
import sys
import threading

from pyroute2 import IPRoute

FETCH = """
import urllib.request
for host in "data.test", "127.0.0.1", "10.243.0.1":  # The last is pasta's own address.
    try:
        urllib.request.urlopen(f"http://{host}:8000", timeout=10 if host == "data.test" else 1)
        print("reached")
    except OSError:
        print("unreachable")
"""

with IPRoute() as netlink:
    netlink.link("add", ifname="uplink", kind="bridge")
    index = socket.if_nametoindex("uplink")
    netlink.addr("add", index=index, address="192.0.2.1", prefixlen=24)
    netlink.link("set", index=index, state="up")
    netlink.route("add", dst="0.0.0.0/0", gateway="192.0.2.254")

server = http.server.HTTPServer(("", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
command = [sys.executable, "-m", "gpujob", "run", "--local", "--", "python", "-c", FETCH]
sys.exit(subprocess.run(command).returncode)
