"""How often `profile` names a rank that is a fifth slower, and how long it takes for many ranks."""

import argparse
import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gpujob
from gpujob.local import LocalCluster
from tests.support.commands import eventually

# Real DistributedDataParallel. Four ranks share two cores here, so with `sleep` they stand in for
# ranks that each have a device, and with `compute` they fight for the cores.
TRAIN = """
import os, pathlib, sys, time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(256, 256)
def work(shares):
    if sys.argv[1] == "sleep":
        return time.sleep(0.01 * shares)
    for _ in range(10 * shares):
        batch @ batch
def slow_work():
    if sys.argv[1] == "sleep":
        return time.sleep(0.01)
    for _ in range(10):
        batch @ batch
while True:
    work(5)
    if os.path.exists("slow-" + os.environ["RANK"]):
        slow_work()
    model(batch[:8]).sum().backward()
    optimizer.step()
    pathlib.Path("trains").touch()
"""
IDLE = """
import os, pathlib, time
pathlib.Path(f"idle-{os.getpid()}-{os.environ['GPUJOB_INDEX']}").touch()
while True:
    time.sleep(0.1)
"""


def accuracy(client, folder, work, rounds):
    (folder / "train.py").write_text(TRAIN)
    options = {"replicas": 4, "plugins": ["pytorch"], "env": {"OMP_NUM_THREADS": "1"}}
    job = client.submit(gpujob.job(["python", "train.py", work], image="none", **options))
    eventually((folder / "trains").exists)
    named = alarms = 0
    for seed in range(rounds):
        alarms += bool(client.profile(job).slow_ranks)
        rank = random.Random(seed).randrange(4)
        (folder / f"slow-{rank}").touch()
        found = client.profile(job)
        named += found.slow_ranks == (rank,) and found.ranks[0].slow_at.at.function == "slow_work"
        (folder / f"slow-{rank}").unlink()
    client.delete(job)
    print(f"Of {rounds} slow ranks it named {named}. {rounds} even runs raised {alarms} alarms.")


def many_ranks(client, folder, pods, each):
    (folder / "idle.py").write_text(IDLE)
    command = ["sh", "-c", f"for n in $(seq {each}); do python idle.py & done; wait"]
    job = client.submit(gpujob.job(command, image="none", replicas=pods, stall_timeout="1h"))
    eventually(lambda: len([*folder.glob("idle-*")]) == pods * each)
    client.wait(job, until="Running")
    began = time.monotonic()
    sampled = sum(rank.sampled for rank in client.profile(job).ranks)
    print(f"It sampled {sampled} ranks in {pods} pods in {time.monotonic() - began:.1f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--work", choices=["sleep", "compute"], default="sleep")
    parser.add_argument("--pods", type=int, default=32, help="of 8 ranks each")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as name,
        LocalCluster(workdir=name) as cluster,
        gpujob.Client(kubeconfig=cluster.kubeconfig) as client,
    ):
        if options.rounds:
            accuracy(client, Path(name), options.work, options.rounds)
        if options.pods:
            many_ranks(client, Path(name), options.pods, 8)


if __name__ == "__main__":
    main()
