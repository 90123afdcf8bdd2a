"""The commands against a real API server, with no controller: tests write the statuses."""

import json
import math
import os
import pty
import re
import select
import subprocess
import sys
import termios

import msgspec
import pytest
import yaml

from gpujob.api.reasons.messages import describe_waiting
from gpujob.gang.admission import kueue
from gpujob.install import Values, objects
from gpujob.kube import Resource
from gpujob.sdk.insight import reads
from tests.support.commands import PATIENCE, REPOSITORY, User, environment, invoke
from tests.support.control_plane import start_control_plane
from tests.support.proxy import Proxy
from tests.support.specs import job_document, short
from tests.support.stage import install_crd
from tests.support.stand_in_crd import stand_in


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own, because `doctor` and -A see what other tests leave behind."""
    with start_control_plane(tmp_path_factory.mktemp("look")) as cluster:
        before = {line: invoke(cluster.kubeconfig, *line.split()) for line in NEED_THE_CRD}
        install_crd(cluster)
        yield cluster, before


NEED_THE_CRD = (
    *("list", "describe", "top", "usage", "doctor", "watch", "logs job", "wait job"),
    *("progress job", "suspend job", "delete -lx", "run --image=busybox:1.37 -- true"),
)


@pytest.fixture
def user(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(reads, "_ANSWER_SECONDS", 0.2)
    return User(cluster[0], tmp_path)


def store(user, name, phase=None, labels=None, **status):
    user.create(job_document(short(2, 4), name, labels=labels or {}))
    if phase:
        known = {"attempt": 0, "retryCount": 0, "disruptionCount": 0, "observedGeneration": 1}
        patch = json.dumps({"status": {"phase": phase, "gpus": 8, **known, **status}})
        user.kubectl("patch", "gj", name, "--subresource=status", "--type=merge", "-p", patch)


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


@pytest.mark.parametrize("command", NEED_THE_CRD)
def test_without_the_crd_every_command_says_how_to_install_it(cluster, command):
    result = cluster[1][command]
    assert result.exit_code == 1
    assert "gpujob crd | kubectl apply -f -" in result.output


def test_list_takes_kubectls_flags_and_formats(user):
    store(user, "a", "Pending", {"team": user.namespace}, message="Scaled to zero")
    store(user, "b")
    header, a, b = rows(user.gpujob("list"))
    provenance = ["USER", "RAN", "ENDED", "COMMIT", "SNAPSHOT"]
    assert header == ["NAME", "GPUS", "PHASE", "PODS", "RESTARTS", "AGE", *provenance, "MESSAGE"]
    assert a[:5] + a[11:] == ["a", "8", "Pending", "0/2", "0", "Scaled", "to", "zero"]
    assert b[:3] + b[11:13] == ["b", "8", "<none>", "No", "controller"]

    ours = ("-l", f"team={user.namespace}")
    _, only = rows(user.gpujob("list", "-n", "default", "-A", *ours))
    assert only[:2] == [user.namespace, "a"]
    assert user.gpujob("list", "-o", "name").stdout == user.kubectl("get", "gj", "-o=name").stdout
    stored = json.loads(user.kubectl("get", "gj", *ours, "-o=json").stdout)["items"]
    for output in ("json", "yaml"):
        listed = yaml.safe_load(user.gpujob("list", *ours, "-o", output).stdout)
        assert (listed["kind"], listed["items"]) == ("List", stored)


@pytest.mark.parametrize("command", ["list", "describe", "usage"])
def test_no_jobs_is_no_error_and_no_output(user, command):
    result = user.gpujob(command)
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr == f"No jobs found in the namespace {user.namespace}.\n"


@pytest.mark.parametrize("command", ["why", "describe"])
def test_a_missing_job_is_an_error(user, command):
    result = user.gpujob(command, "gj/absent")
    assert result.exit_code == 1
    assert "there is no job absent" in result.stderr


def test_usage_gives_the_same_hours_as_a_table_csv_and_json(user):
    spent = {"gpuSeconds": {"total": 7200, "lost": 1800, "useful": 5400, "hangs": 1800}}
    store(user, "a", "Succeeded", {"team": "nlp"}, **spent)
    store(user, "b", "Succeeded", {"team": "nlp"}, **spent)
    assert rows(user.gpujob("usage"))[3] == ["TOTAL", "4.00", "3.00", "1.00", "25%"]
    assert user.gpujob("usage", "--by", "label:team", "-o", "csv").stdout == (
        "label:team,jobs,gpuHours,usefulGpuHours,lostGpuHours,spareGpuHours,"
        "startupGpuHours,repeatedGpuHours,recoveryGpuHours,hangsGpuHours,unknownGpuHours,"
        "heldGpuHours\n"
        "nlp,2,4.0000,3.0000,1.0000,0.0000,0.0000,0.0000,0.0000,1.0000,0.0000,0.0000\n"
    )
    [record] = json.loads(user.gpujob("usage", "--by", "namespace", "-o", "json").stdout)["items"]
    assert (record["namespace"], record["lostGpuHours"]) == (user.namespace, 1)
    assert user.gpujob("usage", "--by", "team").exit_code == 2


def test_why_and_doctor_notice_that_no_controller_runs(user):
    store(user, "train")
    assert "No controller has seen this job." in user.gpujob("why", "train").stdout
    doctor = user.gpujob("doctor")
    assert doctor.exit_code == 1
    assert "✗ Controller   No controller has answered train." in doctor.stdout


def test_doctor_finds_an_installed_controller_that_does_not_run(user):
    [deployment] = (o for o in objects(Values(), user.namespace) if o["kind"] == "Deployment")
    user.create(deployment)
    doctor = user.gpujob("doctor")
    user.kubectl("delete", "deployment", deployment["metadata"]["name"])
    assert f"{user.namespace}/gpujob-controller has no ready pod" in doctor.stdout


def test_doctor_lists_what_a_stranger_may_not_do(user):
    kubeconfig = user.through(user.cluster.kubeconfig, user="stranger")
    result = invoke(kubeconfig, "doctor", "-o", "json")
    checks = {check["name"]: check for check in json.loads(result.stdout)["items"]}
    assert (result.exit_code, checks["Permissions"]["health"]) == (1, "failed")
    assert "You may not create jobs" in checks["Permissions"]["summary"]


def test_doctor_reports_a_cluster_that_it_cannot_use(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy:
        kubeconfig = user.through(proxy.kubeconfig)
    result = invoke(kubeconfig, "doctor")
    assert result.exit_code == 1
    assert result.stdout.startswith("✗ Cluster")


def test_why_reads_kueues_queues(user):
    for kind, scope in [("LocalQueue", "Namespaced"), ("ClusterQueue", "Cluster")]:
        resource = Resource(
            "kueue.x-k8s.io/v1beta1", kind, f"{kind.lower()}s", namespaced=scope == "Namespaced"
        )
        install_crd(user.cluster, stand_in(resource))
    waiting = kueue.why_waiting("team", None)
    store(user, "released", "Pending", message=describe_waiting(waiting))
    assert "admit the job from queue team" in user.gpujob("why", "released").stdout
    store(user, "train", "Pending", waiting=msgspec.to_builtins(waiting))
    assert "Kueue has no queue team." in user.gpujob("why", "train").stdout

    quota = {"flavors": [{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": 32}]}]}
    header = {"apiVersion": "kueue.x-k8s.io/v1beta1", "metadata": {"name": "team"}}
    user.create(header | {"kind": "LocalQueue", "spec": {"clusterQueue": "team"}})
    user.create(header | {"kind": "ClusterQueue", "spec": {"resourceGroups": [quota]}})
    assert "0 of the queue's 32 GPUs" in user.gpujob("why", "train").stdout


GPUJOB = """
from gpujob.cli import main
from gpujob.sdk.insight import view
view._HEARTBEAT_SECONDS = 0.2
main()
"""


class Terminal:
    """A command on a terminal of 80 by 24."""

    def __init__(self, kubeconfig, *args, **variables):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (24, 80))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs)
        env = environment(kubeconfig) | variables
        self.process = subprocess.Popen([sys.executable, "-c", GPUJOB, *args], env=env, **streams)

    def read_until(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.ours], [], [], PATIENCE)[0], seen
            seen += os.read(self.ours, 65536)
        return seen.decode(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)


def test_top_stays_live_owns_up_to_an_outage_and_restores_the_terminal(user, tmp_path):
    store(user, "early", "Running")
    assert "early" in user.gpujob("top").stdout
    with (
        Proxy(user.cluster.kubeconfig, tmp_path) as proxy,
        Terminal(user.through(proxy.kubeconfig), "top") as top,
    ):
        top.read_until("early")
        store(user, "late", "Pending")
        top.read_until("late")
        assert len(proxy.requests("list", "pods")) == 1
        proxy.fail("list", "gpujobs", times=math.inf)
        top.read_until("Out of date")
        os.write(top.ours, b"q")
        top.read_until("\x1b[?1049l")  # Back from the alternate screen.
        assert top.process.wait(PATIENCE) == 0
        assert termios.tcgetattr(top.theirs)[3] & termios.ECHO


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_is_for_terminals_that_want_it(user, no_color):
    store(user, "train", "Failed", message="The end")
    with Terminal(user.kubeconfig, "list", NO_COLOR=no_color) as terminal:
        assert ("\x1b" in terminal.read_until("The end")) == (not no_color)
    assert "\x1b" not in user.gpujob("list").stdout


def test_no_command_reaches_past_the_client_for_its_connection():
    sources = (REPOSITORY / "src/gpujob/cli").rglob("*.py")
    assert [path.name for path in sources if re.search(r"\w\.kube\b", path.read_text())] == []


def test_loading_the_commands_loads_nothing_heavy():
    code = "import sys, gpujob.cli.commands.top; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rich", "msgspec", "aiohttp", "asyncio"}.isdisjoint(loaded)
