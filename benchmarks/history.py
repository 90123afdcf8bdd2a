"""How soon a long history shows, and what copying a log to the claim costs a run."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.loud_rank import cpu_seconds
from gpujob import inpod
from gpujob.api.facts import history
from gpujob.api.reasons.cause import Cause
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import Failure, GpuSeconds, Phase, Status
from gpujob.kube import CONFIG_MAPS, connect
from gpujob.local import LocalCluster
from tests.support.commands import SCRIPTS, environment

# It computes all the time, and prints so many lines a second.
TRAIN = """
import sys, time
seconds, rate, began = float(sys.argv[1]), float(sys.argv[2]), time.time()
for step in range(int(seconds * rate)):
    while time.time() < began + step / rate:
        pass
    print(f"step {step} loss=0.123456 lr=3.0e-05 grad_norm=0.8 tokens/s=123456", flush=True)
print("done", flush=True)
sys.stdin.read()
"""


def failed_job(number, now):
    name = f"train-{number}"
    failure = Failure(0, "Error", now, name, "node-1", 1, exception=f"ValueError: row {number}")
    status = Status(
        *(Phase.FAILED, 0, 0, 0, 8, 1),
        reason="PodFailed",
        cause=Cause("PodFailed", 0, pod=name, exit_code=1),
        completion_time=now,
        failures=(failure,),
        gpu_seconds=GpuSeconds(number, number),
    )
    metadata = Metadata(name, namespace="default", uid=str(uuid.uuid4()), creation_timestamp=now)
    spec = Spec(
        image="example/torch:2", command=("torchrun", "train.py", f"--seed={number}"), gpus=8
    )
    return GpuJob(metadata=metadata, spec=spec, status=status)


async def fill(kubeconfig, records):
    now = datetime.now(UTC).replace(microsecond=0)
    async with connect(kubeconfig=kubeconfig) as client:
        for page, start in enumerate(range(0, records, history.PAGE_RECORDS)):
            numbers = range(start, min(start + history.PAGE_RECORDS, records))
            lines = [msgspec.json.encode(history.record_of(failed_job(n, now))) for n in numbers]
            index = history.Index(page, now, tuple(f"{n:010}" for n in numbers))
            await client.create(CONFIG_MAPS, history.page_manifest(index, lines))


def time_history(records):
    stopwatch = [sys.executable, Path(__file__).with_name("stopwatch.py"), "--useful=train-"]
    with TemporaryDirectory() as folder, LocalCluster(workdir=folder) as cluster:
        asyncio.run(fill(cluster.kubeconfig, records))
        for words in ["list", "--history"], ["usage"]:
            command = [*stopwatch, "--", SCRIPTS / "gpujob", *words]
            cost = json.loads(subprocess.check_output(command, env=environment(cluster.kubeconfig)))
            print(
                f"{' '.join(words)} with {records:,} records: the first rows after "
                f"{cost['first']:.2f} s, all after {cost['seconds']:.2f} s"
            )


def time_log_copy(seconds, rate):
    program = [sys.executable, "-E", "-s", "-S", Path(inpod.__file__).with_name("log_copy.py")]
    with TemporaryDirectory() as folder:
        command = [*program, folder, sys.executable, "-c", TRAIN, str(seconds), str(rate)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, **pipes) as copier:
            copier.stdout.readline()
            began, before = time.perf_counter(), cpu_seconds(copier.pid)
            while copier.stdout.readline() != b"done\n":
                pass
            share = (cpu_seconds(copier.pid) - before) / (time.perf_counter() - began)
    print(f"Copying {rate} lines a second takes {share:.2%} of one core, after {before:.2f} CPU s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=20, help="for each rate of printing")
    options = parser.parse_args()
    time_history(options.records)
    for rate in 10, 100:
        time_log_copy(options.seconds, rate)


if __name__ == "__main__":
    main()
