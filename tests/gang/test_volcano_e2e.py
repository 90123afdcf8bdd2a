"""Volcano's own end-to-end job tests, with our controller in place of its job controller."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.gang.real_volcano import BIN, cluster_with_volcano, needs_volcano
from tests.gang.volcano_images import stand_in_images

pytestmark = [needs_volcano, pytest.mark.timeout(3600)]

# They test Volcano's webhook, or run a script that only their image holds.
CANNOT_RUN = "Invalid .* unit|when create$|Default queue|Job mutate|TensorFlow|Pytorch"
# They count, fill or taint nodes. The last two allow 0.1 s, and may fail on a busy machine.
ALONE = "(?i)unschedulable|Task Priority|Queue Job Status|Test Job Plugins|Scale down|minResource"
# By the words of the one assertion that fails.
DIFFERS = {
    "use exisisting PVC in job": "volume 0 PVC name should be generated",  # T21
    "Check Functionality of all plugins": "container: gpujob-ssh, env name: VK_TASK_INDEX",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volcano")
    with cluster_with_volcano(folder) as cluster, stand_in_images(cluster):
        yield cluster


def ginkgo(cluster, suite, *flags):
    """The reports of the specs that ran, by name."""
    folder = Path(tempfile.mkdtemp(prefix=suite, dir=cluster.workdir))
    with (folder / "log").open("w") as log:
        subprocess.run(
            [BIN / f"{suite}.test", "--ginkgo.json-report=report.json", *flags],
            env={"KUBECONFIG": cluster.kubeconfig, "PATH": os.defpath},
            cwd=folder,
            stdout=log,
            check=False,
        )
    reports = json.loads((folder / "report.json").read_text())[0]["SpecReports"]
    return {
        " ".join([*report["ContainerHierarchyTexts"], report["LeafNodeText"]]): report
        for report in reports
        if report["State"] != "skipped"
    }


def failure_of(cluster, suite, name):
    """In a process of its own, since their waits are of minutes and only a suite has a timeout."""
    focus = f"--ginkgo.focus={re.escape(name)}$"
    report = ginkgo(cluster, suite, focus, "--ginkgo.timeout=4m", "--ginkgo.grace-period=1s")[name]
    return "" if report["State"] == "passed" else report["Failure"]["Message"]


@pytest.mark.parametrize(
    ("suite", "focus", "skip", "count"),
    [
        ("jobp", ".", CANNOT_RUN, 24),
        ("jobseq", ".", f"{CANNOT_RUN}|MPI", 27),
        ("jobseq", "MPI", "^$", 2),
    ],
    ids=["jobp", "jobseq", "mpi"],
)
def test_volcanos_own_tests_end_as_expected_under_our_controller(
    cluster, suite, focus, skip, count
):
    if focus == "MPI" and not (shutil.which("mpiexec") and shutil.which("sshd")):
        pytest.skip("needs Open MPI and OpenSSH's server on PATH")
    selection = f"--ginkgo.focus={focus}", f"--ginkgo.skip={skip}"
    names = list(ginkgo(cluster, suite, "--ginkgo.dry-run", *selection))
    assert len(names) == count
    alone = [name for name in names if re.search(ALONE, name)]
    together = [name for name in names if name not in alone]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda name: failure_of(cluster, suite, name), together)
        failures = dict(zip(together, results, strict=True))
    failures |= {name: failure_of(cluster, suite, name) for name in alone}
    assert {name: text for name, text in failures.items() if not as_expected(name, text)} == {}


def as_expected(name, failure):
    wanted = next((words for part, words in DIFFERS.items() if part in name), None)
    return wanted in failure if wanted else not failure
