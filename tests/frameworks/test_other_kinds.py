"""A manifest of each other kind reaches a correct collective result with its real framework."""

import shutil

import pytest
import yaml

from tests.convert.support import documents
from tests.frameworks.conftest import EXAMPLES, RESULT
from tests.frameworks.install_mpi import SERIES, environment
from tests.support.commands import User

pytestmark = pytest.mark.frameworks

HOSTS = {
    "pytorchjob": ["torch-master-0", "torch-worker-0"],
    "pytorchjob-elastic": ["elastic-worker-0", "elastic-worker-1"],
    "tfjob": ["tf-chief-0", "tf-worker-0"],
    "jaxjob": ["jax-worker-0", "jax-worker-1"],
    "mpijob": ["mpi-worker-0", "mpi-worker-0", "mpi-worker-1", "mpi-worker-1"],
    "mpijob-v1": ["old-worker-0", "old-worker-1"],
    "trainjob": ["train-node-0-0", "train-node-0-1"],
    "jobset": ["set-workers-0-0", "set-workers-1-0"],
    "job": ["indexed-0", "indexed-1"],
}
MPI = dict(zip(("mpijob-v1", "mpijob"), SERIES, strict=True))


@pytest.fixture(scope="module")
def cluster(local_cluster):
    for name in ("torchrun", "tensorflow", "mpi"):
        shutil.copytree(EXAMPLES / name, local_cluster.workdir / name)
    return local_cluster


@pytest.mark.parametrize(("name", "hosts"), HOSTS.items(), ids=HOSTS)
def test_every_rank_gets_the_sum(cluster, tmp_path, name, hosts):
    objects = documents(name)
    if name in MPI:
        env = [{"name": key, "value": value} for key, value in environment(MPI[name]).items()]
        for role in objects[0]["spec"]["mpiReplicaSpecs"].values():
            role["template"]["spec"]["containers"][0]["env"] = env
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(objects))
    with User(cluster, tmp_path) as user:
        for service in (item for item in objects if item["kind"] == "Service"):
            user.create(service)
        with user.start("run", "-f", tmp_path / "job.yaml") as run:
            code = run.finish()
    output = "\n".join(run.lines)
    assert code == 0, output
    size = len(hosts)
    total = str(size * (size + 1) // 2)
    expected = [(str(rank), str(size), host, total) for rank, host in enumerate(hosts)]
    assert sorted(RESULT.findall(output)) == expected, output
