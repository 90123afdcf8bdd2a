"""How far `usage`'s split of GPU time is from a script's own trace, in both modes of restart.

The job crashes, is evicted, hangs and is suspended, once each.
"""

import argparse
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import gpujob
from gpujob.local import LocalCluster
from tests.support.cluster import Cluster
from tests.support.commands import eventually

# Rank 0 keeps the trace: how long each of its processes lived, and what it did meanwhile.
TRAIN = """
import json, os, pathlib, sys, threading, time
born, folder, every = time.time(), pathlib.Path(sys.argv[1]), int(sys.argv[2])
attempt, saved = int(os.environ["GPUJOB_ATTEMPT"]), folder / "checkpoint"
while os.environ["GPUJOB_INDEX"] != "0" and not (folder / "done").exists():
    time.sleep(0.1)
if os.environ["GPUJOB_INDEX"] != "0":
    sys.exit()
trace = open(folder / f"trace-{attempt}", "a", buffering=1)
def note(**facts):
    trace.write(json.dumps({"time": time.time(), **facts}) + "\\n")
def live():
    while True:
        note(born=born)
        time.sleep(0.05)
threading.Thread(target=live, daemon=True).start()
time.sleep(3)
for step in range(int(saved.read_text()) + 1 if saved.exists() else 1, 801):
    began = time.time()
    time.sleep(0.1)
    note(step=step, began=began)
    if step % every == 0:
        print(f"step {step}/800 loss {1 / step:.4f}", flush=True)
    if step % 50 == 0:
        saved.write_text(str(step))
    (folder / f"reached-{step}").touch()
    if (attempt, step) == (0, 133):
        sys.exit(1)
    if (attempt, step) == (2, 437):
        note(hangs=True)
        time.sleep(600)
(folder / "done").touch()
"""
PARTS = ("startup", "useful", "repeated", "recovery", "hangs", "unknown")


def traced(folder):
    """The seconds of each part, as rank 0 saw them."""
    parts, done = Counter(), set()
    for attempt in range(5):
        events = [*map(json.loads, (folder / f"trace-{attempt}").read_text().splitlines())]
        steps = [event for event in events if "step" in event]
        start = "startup" if attempt in (0, 4) else "recovery"
        parts[start] += steps[0]["began"] - min(e["born"] for e in events if "born" in e)
        for event in steps:
            parts["repeated" if event["step"] in done else "useful"] += (
                event["time"] - event["began"]
            )
            done.add(event["step"])
        parts["hangs"] += sum(events[-1]["time"] - e["time"] for e in events if "hangs" in e)
    return parts


def play(cluster, folder, in_place, every):
    folder.mkdir()
    command = ["python", "train.py", str(folder), str(every)]
    options = {"replicas": 2, "gpus": 1, "max_retry": 2, "stall_timeout": "8s"}
    with gpujob.Client(kubeconfig=cluster.kubeconfig) as client:
        job = gpujob.job(command, name=folder.name, image="i", restart_in_place=in_place, **options)
        client.submit(job)
        eventually((folder / "reached-281").exists)
        pod = f"{folder.name}-worker-1"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        cluster.call("POST", f"/api/v1/namespaces/default/pods/{pod}/eviction", eviction)
        eventually((folder / "reached-620").exists)
        client.suspend(folder.name)
        client.wait(folder.name, until="Suspended")
        client.resume(folder.name)
        client.wait(folder.name)
        shown, true = client.describe(folder.name).gpu_time, traced(folder)
    shares = (
        f"{part} {getattr(shown, part) / shown.total:.1%} ({true[part] / true.total():.1%})"
        for part in PARTS
    )
    return f"{folder.name}, with the trace's in brackets: {', '.join(shares)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="steps between two lines of the log")
    every = parser.parse_args().every
    with (
        TemporaryDirectory() as name,
        LocalCluster(gpus_per_node=4, workdir=name) as local,
        ThreadPoolExecutor() as threads,
    ):
        Path(name, "train.py").write_text(TRAIN)
        cluster, modes = Cluster(local.kubeconfig), {"new-pods": False, "in-place": True}
        runs = [threads.submit(play, cluster, Path(name, n), m, every) for n, m in modes.items()]
        print(*(run.result() for run in runs), sep="\n")


if __name__ == "__main__":
    main()
