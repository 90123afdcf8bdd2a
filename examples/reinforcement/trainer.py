"""Learns which arm of a slot machine pays, by REINFORCE, from the rollout servers' episodes."""

import json
import math
import os
import socket
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from faults import crash_once

SERVERS = os.environ["VC_ROLLOUT_HOSTS"].split(",")
PORT = 8000
STEPS = 6
LEARNING_RATE = 8
CHECKPOINT = Path("policy.json")

direct = build_opener(ProxyHandler({}))  # The servers are inside the cluster.


def wait_for(server):
    while True:
        try:
            return socket.create_connection((server, PORT), timeout=1).close()
        except OSError:
            time.sleep(0.1)


def rollouts(server, step, policy):
    """Returns pairs of an arm and its reward, and none if the server is down."""
    request = json.dumps({"step": step, "policy": policy}).encode()
    try:
        with direct.open(f"http://{server}:{PORT}", request, timeout=10) as reply:
            return json.load(reply)
    except (OSError, ValueError):
        return []


def collect(step, policy):
    """Goes on with the servers that answer, and waits only if none does."""
    while not (episodes := [one for server in SERVERS for one in rollouts(server, step, policy)]):
        time.sleep(1)
    return episodes


done, logit = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0.0)
for server in SERVERS:
    wait_for(server)
print(f"starting after step {done}")

for step in range(done + 1, STEPS + 1):
    policy = 1 / (1 + math.exp(-logit))
    episodes = collect(step, policy)
    logit += LEARNING_RATE * sum((arm - policy) * won for arm, won in episodes) / len(episodes)
    reward = sum(won for _, won in episodes) / len(episodes)
    print(f"step {step}/{STEPS} reward={reward:.2f} episodes={len(episodes)}")
    draft = CHECKPOINT.with_suffix(".partial")
    draft.write_text(json.dumps([step, logit]))
    draft.replace(CHECKPOINT)
    if step == 4:
        crash_once("trainer")
