"""Restarting in place on the local cluster, with real supervisors and no PyTorch."""

import json
import re

import pytest

from tests.support.commands import User, invoke
from tests.support.specs import on

# Each rank notes its start, leaves behind a grandchild that holds a lock and ignores SIGTERM, and
# does what the plan says for its attempt. A lock that is taken means that two attempts have met.
RANK = """
import fcntl, json, os, pathlib, signal, sys, time
attempt, index = os.environ["GPUJOB_ATTEMPT"], os.environ["GPUJOB_INDEX"]
folder = pathlib.Path(sys.argv[1])
for earlier in folder.glob("*.lock"):
    if not earlier.name.startswith(attempt + "."):
        fcntl.flock(earlier.open(), fcntl.LOCK_SH | fcntl.LOCK_NB)
lock = (folder / f"{attempt}.{index}.lock").open("x")
fcntl.flock(lock, fcntl.LOCK_EX)
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)
size = os.environ["WORLD_SIZE"]
print(f"rank {index} of {size} in attempt {attempt}, given {sys.argv[3]}")
(folder / f"{attempt}.{index}.started").touch()
while len(list(folder.glob(attempt + ".*.started"))) < int(size):
    time.sleep(0.01)
step = json.loads(sys.argv[2])[int(attempt)]
if step == index:
    raise ValueError(f"fault in attempt {attempt}")
time.sleep(0 if step == "succeed" else 600)
"""


@pytest.fixture
def spec(local_cluster, tmp_path):
    folder = local_cluster.workdir / tmp_path.name
    folder.mkdir()
    (folder / "rank.py").write_text(RANK)

    def make(*plan, **fields):
        command = ["python", f"{folder}/rank.py", str(folder), json.dumps(plan), "$(WORLD_SIZE)"]
        return {
            "image": "example/image:1",
            "command": command,
            "replicas": 2,
            "gpus": 0,
            "plugins": {"pytorch": []},
            "policies": [on("PodFailed", "RestartJob")],
            "recovery": {"mode": "InPlace", "preload": ["decimal"]},
            **fields,
        }

    return make


def generations(jobs, pod):
    """How many pods have had this name."""
    return len({version["metadata"]["uid"] for version in jobs.pods.of(pod)})


def running(jobs, attempt):
    wanted = {"phase": "Running", "attempt": attempt}
    return jobs.status_when("job", lambda status: wanted.items() <= status.items())


def test_crashes_keep_every_pod_and_the_last_fails_it_for_real(jobs, spec, local_cluster):
    jobs.apply("job", spec("1", "0", "1", maxRetry=2))
    status = jobs.final_status("job")
    assert (status["phase"], status["attempt"], status["retryCount"]) == ("Failed", 2, 2)
    assert [(f["pod"], f["exitCode"], f["exception"]) for f in status["failures"]] == [
        (f"job-worker-{index}", 1, f"ValueError: fault in attempt {attempt}")
        for attempt, index in enumerate("101")
    ]
    assert status["failures"][1]["message"].count("in attempt 0") == 0
    assert [generations(jobs, f"job-worker-{index}") for index in "01"] == [1, 1]
    failed = jobs.pods.wait("job-worker-1", lambda pod: pod["status"].get("phase") == "Failed")
    assert failed["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 1

    def logs(*flags):
        namespace = failed["metadata"]["namespace"]
        return invoke(local_cluster.kubeconfig, "logs", "job", "-n", namespace, *flags).stdout

    assert "[gpujob]" not in logs()
    for attempt in "012":
        assert set(re.findall(r"in attempt (\d)", logs("--attempt", attempt))) == {attempt}
    assert logs("--previous", "--rank=0", "--tail=1").endswith("ValueError: fault in attempt 1\n")


def test_a_lost_pod_alone_is_replaced_and_scaling_keeps_the_rest(jobs, spec):
    jobs.apply("job", spec("wait", "wait", "succeed"))
    running(jobs, 0)
    jobs.evict("job-worker-0")
    running(jobs, 1)
    jobs.kubectl("patch", "gpujob", "job", "--type=merge", '-p={"spec":{"replicas":3}}')
    status = jobs.final_status("job")
    assert (status["phase"], status["attempt"], status["disruptionCount"]) == ("Succeeded", 2, 1)
    assert [generations(jobs, f"job-worker-{index}") for index in "012"] == [2, 1, 1]
    assert "rank 1 of 3 in attempt 2, given 3" in jobs.logs("job-worker-1")


def test_an_image_without_python_runs_without_a_supervisor(jobs, spec, local_cluster, tmp_path):
    folder = local_cluster.workdir / f"{tmp_path.name}-bin"
    folder.mkdir()
    (folder / "sh").symlink_to("/bin/sh")
    bare = {"command": ["sh", "-c", "echo done"], "env": [{"name": "PATH", "value": str(folder)}]}
    jobs.apply("job", spec(**bare))
    status = jobs.final_status("job")
    assert (status["phase"], status["attempt"], status["retryCount"]) == ("Succeeded", 0, 0)
    assert status["inPlace"]["fallback"] == "NoPython"


def test_run_sets_up_once_and_gives_each_attempt_fresh_code(local_cluster, tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    (code / "data").write_text("fresh")
    (code / "train.py").write_text(
        "import os, sys\n"
        "attempt = int(os.environ['GPUJOB_ATTEMPT'])\n"
        "words = attempt, open('data').read(), os.environ['MADE'], 'decimal' in sys.modules\n"
        # In one write, since the supervisor's own lines may fall between two.
        "sys.stdout.write(' '.join(map(str, words)) + '\\n')\n"
        "open('data', 'w').write('spoilt')\n"
        "assert attempt == 2, f'fault {attempt}'\n"
    )
    flags = ["--restart-in-place", "--preload=decimal", "--max-retry=2", f"--code={code}"]
    flags += ["--setup=echo setting up; export MADE=made", "--image=example/image:1", "--name=job"]
    with User(local_cluster, tmp_path) as user:
        run = user.gpujob("run", *flags, "--no-prefix", "--", "python", "train.py")
        second = user.gpujob("logs", "job", "--attempt=1", "--no-prefix").stdout.splitlines()
        whole = user.gpujob("logs", "job")
    assert run.exit_code == 0, run.output
    said = [line for line in run.stdout.splitlines() if "made" in line or "setting up" in line]
    assert said == ["setting up", *(f"{attempt} fresh made True" for attempt in range(3))]
    assert second[0].startswith("gpujob: data starts as it was sent")
    assert (second[1], second[-1]) == ("1 fresh made True", "AssertionError: fault 1")
    assert whole.stderr == "job restarted: attempt 1\njob restarted: attempt 2\n", whole.stdout
