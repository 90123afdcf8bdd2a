"""Nodes of the local cluster are cut off under jobs that restart in place.

`GPUJOB_PARTITIONS=100` makes the seeded trial as long as that.
"""

import os
import random
import time
from contextlib import contextmanager

import pytest

from gpujob.local.drill import set_connected
from tests.kubelet.jobs import shell, task
from tests.support.commands import eventually

pytestmark = pytest.mark.sandbox("a network to cut")

NODES = ("local-0", "local-1")
# All ranks append to one file, so its order is the order in time. Each writes from a grandchild in
# a session of its own, which ignores SIGTERM.
RANK = """
setsid sh -c 'trap "" TERM
while echo $GPUJOB_ATTEMPT $HOSTNAME >> "$0"; do sleep 0.05; done' "$0" &
wait
"""


class Job:
    """A job with so many pods on each node, the first pod on the first node."""

    def __init__(self, jobs, folder, name, sizes, timeout):
        self._jobs, self._ledger, self.name, self.size = jobs, folder / name, name, sum(sizes)
        self._ledger.touch()
        container = shell("main", RANK, args=[str(self._ledger)])
        tasks = [
            task(f"n{number}", container, replicas=size, affinity=prefer(node))
            for number, (node, size) in enumerate(zip(NODES, sizes, strict=True))
        ]
        recovery = {"mode": "InPlace", "peerTimeout": f"{timeout}s"}
        jobs.apply(name, {"tasks": tasks, "recovery": recovery, "maxRetry": 0})

    @property
    def steps(self):
        return [line.split() for line in self._ledger.read_text().split("\n")[:-1]]

    @property
    def status(self):
        return self._jobs.history.of(self.name)[-1]["status"]

    def wait_for_steps(self, count, attempt=0):
        """Return once every rank has made so many more steps, in that attempt or a later one."""
        skipped = len(self.steps)

        def have_all():
            steps = self.steps[skipped:]
            latest = [
                pod for number, pod in steps if number == steps[-1][0] and int(number) >= attempt
            ]
            return sum(latest.count(pod) >= count for pod in set(latest)) == self.size

        eventually(have_all)

    def assert_no_overlap(self):
        attempts = [int(number) for number, _ in self.steps]
        assert attempts == sorted(attempts), self.name


def prefer(node):
    on_it = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    terms = [{"weight": 10, "preference": on_it}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}


@pytest.fixture
def start(jobs, local_cluster):
    folder = local_cluster.workdir / jobs.namespace
    folder.mkdir()
    return lambda *args: Job(jobs, folder, *args)


@contextmanager
def without(cluster, node):
    set_connected(cluster.kubeconfig, node, is_connected=False)
    try:
        yield
    finally:
        set_connected(cluster.kubeconfig, node, is_connected=True)


@pytest.mark.parametrize("node", NODES)
def test_a_lost_node_is_one_disruption_and_a_shorter_outage_is_none(start, local_cluster, node):
    pair, four = start("pair", (1, 1), 3), start("four", (2, 2), 3)
    patient = start("patient", (1, 1), 100)
    for job in pair, four, patient:
        job.wait_for_steps(10)
    with without(local_cluster, node):
        for job in pair, four:
            job.wait_for_steps(1, attempt=1)
    for job, attempt in (pair, 1), (four, 1), (patient, 0):
        job.wait_for_steps(20)
        job.assert_no_overlap()
        status = job.status
        assert (status["phase"], status["attempt"]) == ("Running", attempt)
        assert (status["retryCount"], status["disruptionCount"]) == (0, attempt)
        lost = [(failure["reason"], failure["node"]) for failure in status.get("failures", ())]
        assert lost == [("NodeLost", node)] * attempt


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUJOB_PARTITIONS", "2"))))
def test_no_two_attempts_overlap_whenever_a_node_goes_or_returns(start, local_cluster, seed):
    """Most outages end about when the lease does, the pod is given up or its successor starts."""
    chance = random.Random(seed)
    job = start("job", (chance.randint(1, 2), chance.randint(1, 2)), 1)
    job.wait_for_steps(chance.randint(5, 15))
    with without(local_cluster, chance.choice(NODES)):
        time.sleep(chance.uniform(1, 4.5))
    job.wait_for_steps(15)
    job.assert_no_overlap()
    assert job.status["retryCount"] == 0
