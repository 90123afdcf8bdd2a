"""What a rank that prints a great deal costs the controller, and a restart in place."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from gpujob.local import LocalCluster
from tests.kubelet.jobs import jobs_on
from tests.support.cluster import Cluster
from tests.support.commands import eventually

# One line in 1,000 looks like the supervisor's. Rank 1 crashes when rank 0 has printed enough.
RANK = """
import os, pathlib, sys, time
megabytes, rate = map(float, sys.argv[1:])
if os.environ["GPUJOB_ATTEMPT"] != "0":
    pathlib.Path("restarted").touch()
elif os.environ["GPUJOB_INDEX"] == "0":
    while not os.path.exists("begin"):
        time.sleep(0.01)
    block, began = (b"x" * 99 + b"\\n") * 999 + b"[gpujob] " + b"x" * 90 + b"\\n", time.time()
    for done in range(int(megabytes * 10)):
        sys.stdout.buffer.write(block)
        time.sleep(max(0, began + done / 10 / rate - time.time()))
    pathlib.Path("printed").touch()
else:
    while not os.path.exists("printed"):
        time.sleep(0.01)
    sys.exit(7)
time.sleep(600)
"""


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", default="300")
    parser.add_argument("--rate", default="50", help="in MB a second")
    options = parser.parse_args()
    with TemporaryDirectory() as name, LocalCluster(workdir=name) as cluster:
        folder = Path(name)
        # The local cluster's one child process runs the controller.
        [controller] = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        with jobs_on(Cluster(cluster.kubeconfig, folder)) as jobs:
            (folder / "rank.py").write_text(RANK)
            command = ["python", "rank.py", options.megabytes, options.rate]
            spec = {"image": "none", "command": command, "replicas": 2, "gpus": 0, "maxRetry": 1}
            jobs.apply("job", spec | {"recovery": {"mode": "InPlace"}})
            jobs.status_when("job", lambda status: status.get("phase") == "Running")
            before = cpu_seconds(controller)
            (folder / "begin").touch()
            eventually((folder / "restarted").exists)
            cpu = cpu_seconds(controller) - before
            restart = (folder / "restarted").stat().st_mtime - (folder / "printed").stat().st_mtime
    print(
        f"{options.megabytes} MB: {cpu:.2f} CPU s in the controller, a restart of {restart:.1f} s"
    )


if __name__ == "__main__":
    main()
