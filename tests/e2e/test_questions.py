"""A researcher's questions, about real processes. Most are the examples of the docs."""

import getpass
import json
import re
import shlex
import time
from pathlib import Path

import pytest

from tests.support.commands import PATIENCE, REPOSITORY, User, eventually, invoke, script
from tests.support.specs import job_document, on, task

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY / "docs/troubleshooting.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^##+ ([^\n]+)\n(.*?)(?=^##+ |\Z)", PAGE, re.MULTILINE | re.DOTALL))
VARYING = {
    r"\bdefault\b|test-[0-9a-f]{8}": "NAMESPACE",  # First: test-1234567d ends like a duration.
    r"\S*/site-packages(/\S+):\d+": r"\1",
    r"/\S*(\sdir\S*)?/hang\.py": "hang.py",
    r"\d{4}-\d\d-\d\d \d\d:\d\d|https://\S+|File [^,]+|\d+\.\d+|\b(\d+[dhms])+\b": "N",
    r"local-\d( and local-\d)?": "NODE",
    rf"\b(me|{re.escape(getpass.getuser())})\b": "ME",
    r"[█▒░·]": "",
    r"[-x]+✗[-x]+|^ *[-x] \d (stopped|failed).*": "",  # The victims race.
    r"\s+": " ",
}


@pytest.fixture
def user(local_cluster, tmp_path):
    def gpus_in_use():
        top = json.loads(invoke(local_cluster.kubeconfig, "top", "-o", "json").stdout)
        return sum(node["used"] for node in top["nodes"])

    eventually(lambda: not gpus_in_use())  # An earlier test's pods may still be stopping.
    with User(local_cluster, tmp_path) as user:
        yield user


def steady(output):
    for pattern, replacement in VARYING.items():
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    return output.strip()


def follow(user, title):
    """Write a section's files, and run its commands."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", SECTIONS[title], re.MULTILINE | re.DOTALL)
    for language, block in blocks:
        if language == "console":
            for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                expect(user, *example.split("\n", 1))
        else:
            (user.cluster.workdir / block.split()[1]).write_text(block, encoding="utf-8")


def expect(user, command, shown):
    """A command that only looks is repeated until it prints what the page shows."""
    program, *args = shlex.split(command)
    args = [str(user.cluster.workdir / arg) if arg.endswith(".yaml") else arg for arg in args]
    deadline = time.monotonic() + PATIENCE * (args[0] not in ("run", "patch"))
    while True:
        result = user.kubectl(*args) if program == "kubectl" else user.gpujob(*args)
        # Click's `output` misses what is written with `writelines`.
        printed = result.stdout + (result.stderr if program == "gpujob" else "")
        if steady(printed) == steady(shown):
            break
        assert time.monotonic() < deadline, f"{command} printed:\n{printed}"
        time.sleep(0.5)
    if args[0] == "run":
        time.sleep(1)  # Jobs are ordered by age, which has whole seconds.


def finding(user, name, topic, kubeconfig=None):
    """Wait until `why` leads with this topic."""

    def leading():
        answer = invoke(kubeconfig or user.kubeconfig, "why", name, "-o", "json")
        first = json.loads(answer.stdout)["findings"][0]
        return first if first["topic"] == topic else time.sleep(0.3)

    found = eventually(leading)
    return found | {"facts": {fact["label"]: fact["text"] for fact in found["facts"]}}


def restricted(user, *resources):
    """The kubeconfig of someone who may read only these, and only in this namespace."""
    name = "-".join(resources)
    reads = ("--verb=get,list", f"--resource={','.join(resources)}")
    user.kubectl("create", "role", name, *reads)
    user.kubectl("create", "rolebinding", name, f"--role={name}", f"--user={name}")
    kubeconfig = user.through(user.cluster.kubeconfig, user=name)
    eventually(lambda: invoke(kubeconfig, "list").exit_code == 0)
    return kubeconfig


def test_every_example_on_the_page_is_followed_here():
    with_examples = {title for title, text in SECTIONS.items() if "```" in text}
    source = Path(__file__).read_text(encoding="utf-8")
    assert with_examples == set(re.findall(r'follow\(user, "(.*)"\)', source))


def test_why_tells_a_job_that_waits_behind_another_from_one_larger_than_any_node(user):
    follow(user, "Why is it waiting")
    follow(user, "At a glance")
    busy = finding(user, "second", "Busy")["facts"]
    assert (busy["Needs"], busy["Free"]) == ("2 GPUs", "0 of 4")
    assert busy["Held by"].startswith("first: 4 GPUs")
    too_large = finding(user, "big", "TooLarge")
    assert too_large["facts"]["Cluster"] == "2 nodes with 2 GPUs"

    for kubeconfig in (restricted(user, "gpujobs", "pods"), restricted(user, "gpujobs")):
        assert "may not list nodes" in finding(user, "second", "Busy", kubeconfig)["facts"]["Note"]
        assert finding(user, "big", "TooLarge", kubeconfig)["facts"]["Needs"] == "4 GPUs"
        assert "may not list nodes" in invoke(kubeconfig, "top").stdout
        assert "● 2 running" in invoke(kubeconfig, "describe", "first").stdout
        assert invoke(kubeconfig, "usage", "-o", "csv").exit_code == 0

    # The advice works: the patched job runs once the others have gone.
    user.kubectl(*shlex.split(too_large["steps"][0]["command"])[1:])
    user.gpujob("delete", "second", "first")
    assert user.status("big", phase="Running")["gpus"] == 4


def test_why_names_the_rank_that_raised_while_the_rest_were_in_a_collective(user):
    follow(user, "Which rank broke first")
    cause = finding(user, "crash", "Failure")["failure"]
    assert (cause["pod"], cause["rank"]) == ("crash-worker-5", 5)
    assert cause["exception"] == "ValueError: loss is NaN at step 3"
    assert "tiedWith" not in cause


def test_under_torchrun_the_process_is_named(user):
    (user.cluster.workdir / "raises.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "if dist.get_rank() == 3:\n"
        "    raise KeyError('no such layer')\n"
        "dist.all_reduce(torch.ones(1))\n"
    )
    user.create(script("exec torchrun raises.py", replicas=2, gpus=2, plugins={"pytorch": []}))
    found = finding(user, "job", "Failure")
    assert found["summary"].startswith("Rank 3 failed")  # A peer may end as early, in a tie.
    assert found["facts"]["Raised"] == "KeyError: 'no such layer'"
    assert found["facts"]["Pod"].startswith("job-worker-1 on ")


def test_a_job_whose_rank_sleeps_for_ever_fails_as_stalled(user):
    follow(user, "Is it hung")
    assert finding(user, "hang", "Failure")["failure"]["reason"] == "Stalled"


def test_silence_is_noticed_where_the_controller_lets_it_pass(user):
    quiet = "printf '10%%\\r50%%\\n'; exec sleep 600"
    user.create(script(quiet, stallTimeout="2s", policies=[on("Stalled", "Ignore")]))
    eventually(lambda: finding(user, "job", "Silent")["facts"].get("Latest"))
    assert finding(user, "job", "Silent")["facts"]["Latest"] == "50%"


def test_log_lines_can_be_kept_out_of_the_status(user):
    follow(user, "Who can read the log lines")
    assert "hunter2" not in json.dumps(user.job("private")["status"])


def test_why_names_a_quota_a_clash_a_claim_a_selector_and_a_dependency(user):
    user.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=1")
    eventually(lambda: user.kubectl("get", "quota", "gpus", "-o=jsonpath={.status.hard}").stdout)
    user.kubectl("create", "service", "clusterip", "clash", "--clusterip=None")
    user.create(script("true", "quota", gpus=2))
    user.create(script("true", "clash", plugins={"svc": []}))
    user.create(script("true", "claim", volumes=[{"mountPath": "/d", "volumeClaimName": "data"}]))
    picky = task("worker", pod={"nodeSelector": {"gpu": "h100"}})
    user.create(job_document({"tasks": [picky, task("last", dependsOn={"name": ["worker"]})]}))

    assert finding(user, "quota", "Quota")["facts"]["Left"].startswith("1 of 1")
    assert "name clash for a Service" in finding(user, "clash", "NameClash")["summary"]
    assert finding(user, "claim", "Claim")["summary"] == "The claim data does not exist."
    assert finding(user, "job", "Selector")["facts"]["Wants"] == "gpu=h100"
    assert "Task last waits for worker to be ready." in user.gpujob("why", "job").stdout


def test_doctor_passes_the_local_cluster_and_prints_what_the_page_shows(user):
    user.create(script("true"))
    user.status(phase="Succeeded")
    follow(user, "Is the cluster ready")
    assert user.gpujob("doctor").exit_code == 0
