"""A rollout server. It plays a two-armed slot machine with the policy that each request brings."""

import json
import os
import random
from http.server import BaseHTTPRequestHandler, HTTPServer

from faults import crash_once

PAYOUTS = (0.2, 0.8)  # How often each arm wins.
EPISODES = 200


def play(chance_of_second_arm):
    arm = int(random.random() < chance_of_second_arm)
    return arm, int(random.random() < PAYOUTS[arm])


class Rollouts(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (os.environ["GPUJOB_INDEX"], request["step"]) == ("0", 3):
            crash_once("rollout")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([play(request["policy"]) for _ in range(EPISODES)]).encode())

    def log_message(self, *_):
        """Leave out the line for each request."""


print("serving")
HTTPServer(("", 8000), Rollouts).serve_forever()
