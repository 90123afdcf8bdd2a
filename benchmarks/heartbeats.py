"""What the heartbeats of a large job cost its hub, which is the busiest supervisor.

The hub is a real supervisor's process. The other pods' links all run in this one, on loopback.
"""

import argparse
import asyncio
import math
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.loud_rank import cpu_seconds
from gpujob.inpod.launch import Launch
from gpujob.inpod.supervisor.member import Member
from gpujob.inpod.supervisor.peers import Own, Timing
from gpujob.inpod.supervisor.snapshots import Snapshots
from tests.inpod.pods import KEY, Pod, free_port, until

PEER_TIMEOUT = 10


async def measure(hub, port, options):
    leases = []  # How long each had left when it was renewed.
    ends = {}

    def start(index):
        def run_until(end):
            leases.append(ends.get(index, math.inf) - time.monotonic())
            ends[index] = end

        snapshots = Snapshots(Launch(), KEY, lambda: None)
        own = Own(f"uid-{index}", KEY, Timing(PEER_TIMEOUT), lambda: None, run_until, snapshots)
        member = Member(own, ("127.0.0.1", port), ("", 0))
        member.tell({"attempt": 0, "task": "worker", "index": index, "uid": own.uid})
        return asyncio.create_task(member.run())

    members = [start(index) for index in range(1, options.pods)]
    await asyncio.to_thread(until, lambda: hub.report()["joined"] == options.pods)
    before, renewals = cpu_seconds(hub.process.pid), len(leases)
    await asyncio.sleep(options.seconds)
    share = (cpu_seconds(hub.process.pid) - before) / options.seconds
    for member in members:
        member.cancel()
    print(
        f"{options.pods} pods: {(len(leases) - renewals) / options.seconds:.0f} heartbeats a "
        f"second, {share:.1%} of a core in the hub, and leases of {min(leases):.1f} s or more"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with TemporaryDirectory() as folder:
        port = free_port()
        hub = Pod(Path(folder), ["sleep", "infinity"], port=port, peer_timeout=PEER_TIMEOUT)
        try:
            asyncio.run(measure(hub, port, options))
        finally:
            hub.end()


if __name__ == "__main__":
    main()
