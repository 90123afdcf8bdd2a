"""Spares and elastic gangs on the local cluster, with real supervisors and no PyTorch."""

import re

import pytest

from tests.e2e.test_node_loss import without
from tests.kubelet.jobs import task
from tests.support.commands import eventually, invoke

# The ranks meet at MASTER_ADDR, as PyTorch's do, and then work until they are told to finish.
RANK = """
import os, pathlib, socket, sys, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(("", master[1]))
    peers = [server.accept() for _ in range(size - 1)]
while rank and socket.socket().connect_ex(master):
    time.sleep(0.02)
who = "{GPUJOB_TASK}-{GPUJOB_INDEX} in attempt {GPUJOB_ATTEMPT}".format(**os.environ)
print(f"rank {rank} of {size} is {who}, warm: {'decimal' in sys.modules}")
while not pathlib.Path(sys.argv[1], "finish").exists():
    assert not pathlib.Path(sys.argv[1], f"crash-{rank}").exists(), "as asked"
    time.sleep(0.05)
"""


class Trainings:
    def __init__(self, cluster, jobs):
        self.jobs, self._kubeconfig = jobs, cluster.kubeconfig
        self.folder = cluster.workdir / jobs.namespace
        self.folder.mkdir()
        (self.folder / "rank.py").write_text(RANK)

    def start(self, name, sizes, pod=(), **recovery):
        command = ["python", str(self.folder / "rank.py"), str(self.folder)]
        main = {"name": "main", "image": "example/image:1", "command": command}
        tasks = [task(role, main, replicas=size, **dict(pod)) for role, size in sizes.items()]
        recovery |= {"mode": "InPlace", "preload": ["decimal"]}
        self.jobs.apply(name, {"tasks": tasks, "plugins": {"pytorch": []}, "recovery": recovery})

    def gpujob(self, command, name, *words):
        ran = invoke(self._kubeconfig, command, "-n", self.jobs.namespace, name, *words)
        assert ran.exit_code == 0, ran.output
        return ran.stdout

    def is_warm(self, name, attempt):
        def is_so(status):
            return status.get("attempt") == attempt and status.get("spares", {}).get("warm")

        return self.jobs.status_when(name, is_so)

    def met(self, name, attempt, size):
        """What the ranks said in that attempt, in their order, once all have met."""

        def said():
            return sorted(re.findall(rf"rank .* attempt {attempt},.*", self.gpujob("logs", name)))

        self.jobs.status_when(name, lambda status: status.get("attempt") == attempt)
        eventually(lambda: len(said()) == size)
        return said()


@pytest.fixture
def trainings(local_cluster, jobs):
    return Trainings(local_cluster, jobs)


def test_a_spare_takes_over_rank_0_and_every_command_follows_the_rank(trainings):
    jobs, gpujob = trainings.jobs, trainings.gpujob
    trainings.start("job", {"master": 1, "worker": 2}, spares=1)
    trainings.is_warm("job", 0)
    assert "1 of 1 spare is warm" in gpujob("why", "job")
    jobs.evict("job-master-0")
    assert trainings.met("job", 1, 3) == [
        f"rank {rank} of 3 is {place} in attempt 1, warm: True"
        for rank, place in enumerate(["master-0", "worker-0", "worker-1"])
    ]
    assert gpujob("logs", "job", "--rank=0").startswith("[master-0] rank 0 of 3")
    seen = gpujob("exec", "job", "--rank=0", "--", "sh", "-c", "echo $RANK $HOSTNAME")
    assert seen == "0 job-spare-0\n"
    assert "rank.py" in gpujob("stacks", "job")

    assert trainings.is_warm("job", 1)["disruptionCount"] == 1
    (trainings.folder / "crash-0").touch()
    failure = jobs.final_status("job")["failures"][-1]
    assert (failure["pod"], failure["task"], failure["index"]) == ("job-spare-0", "master", 0)
    jobs.pods.wait("job-spare-1", lambda pod: "deletionTimestamp" in pod["metadata"])


@pytest.mark.slow
def test_an_elastic_job_shrinks_and_grows_back(trainings):
    jobs = trainings.jobs
    trainings.start("job", {"worker": 3}, minReplicas=2)
    trainings.met("job", 0, 3)
    jobs.evict("job-worker-0")
    assert [line[:11] for line in trainings.met("job", 1, 2)] == ["rank 0 of 2", "rank 1 of 2"]
    # The last pod has moved into the gap, and its earlier lines stay those of its earlier rank.
    for rank, attempt in (0, 1), (2, 0):
        log = trainings.gpujob("logs", "job", f"--rank={rank}")
        assert f"is worker-{rank} in attempt {attempt}" in log
        assert set(re.findall(r"rank (\d)", log)) == {str(rank)}
    assert "2 of 3 pods" in trainings.gpujob("why", "job")
    trainings.met("job", 2, 3)
    (trainings.folder / "finish").touch()
    status = jobs.final_status("job")
    assert (status["phase"], status["disruptionCount"]) == ("Succeeded", 1)


def test_an_elastic_job_starts_with_the_pods_that_a_quota_allows(trainings):
    jobs = trainings.jobs
    jobs.kubectl("create", "quota", "two", "--hard=pods=2")
    eventually(lambda: jobs.kubectl("get", "quota/two", "-ojsonpath={.status.used}").stdout)
    trainings.start("job", {"worker": 3}, minReplicas=1)
    trainings.met("job", 1, 2)
    assert "attempt 0" not in trainings.gpujob("logs", "job")
    hosts = trainings.gpujob("exec", "job", "--", "sh", "-c", "echo $VC_WORKER_HOSTS")
    assert hosts.count(",") == 1
    jobs.status_when("job", lambda s: "exceeded quota" in s.get("spares", {}).get("message", ""))


@pytest.mark.slow
@pytest.mark.parametrize("recovery", [{"spares": 2}, {"minReplicas": 1}], ids=str)
@pytest.mark.sandbox("a network to cut")
def test_the_job_goes_on_when_the_node_of_rank_0_falls_silent(trainings, local_cluster, recovery):
    jobs = trainings.jobs
    spread = {"labelSelector": {"matchLabels": {"gpucloud.dev/job": "job"}}, "maxSkew": 1}
    spread |= {"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    pod = {"topologySpreadConstraints": [spread]}
    trainings.start("job", {"worker": 2}, pod, peerTimeout="2s", **recovery)
    trainings.met("job", 0, 2)
    jobs.status_when("job", lambda s: s.get("spares", {}).get("warm") == recovery.get("spares"))
    with without(local_cluster, jobs.pods.of("job-worker-0")[-1]["spec"]["nodeName"]):
        running = {"phase": "Running", "attempt": 1, "disruptionCount": 1}
        status = jobs.status_when("job", lambda status: running.items() <= status.items())
    (moved,) = status["assignment"]["moved"]
    assert moved["index"] == 0
    size = 2 if "spares" in recovery else 1
    jobs.wait_for_log(moved["pod"], f"rank 0 of {size} is worker-0 in attempt 1")
