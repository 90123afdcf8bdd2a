"""`gpujob run` against a cluster that is already there."""

import json
import math
import re
import signal

import pytest

from tests.support.commands import documents, invoke, script
from tests.support.proxy import Proxy

IMAGE = ("--image", "busybox:1.37")
FIRST_ATTEMPT_FAILS = (
    'echo "start $GPUJOB_ATTEMPT"; [ $GPUJOB_ATTEMPT = 1 ] || { echo bye; exit 3; }'
)


def test_every_rank_is_heard_though_it_ends_at_once(user):
    result = user.gpujob("run", *IMAGE, "--replicas=3", "--", "printenv", "GPUJOB_INDEX")
    assert result.exit_code == 0
    assert sorted(result.stdout.splitlines()) == [f"[worker-{n}] {n}" for n in range(3)]
    last = result.stderr.splitlines()[-1]
    assert re.fullmatch(r"printenv-\w{5} is Succeeded: 3 of 3 pods succeeded", last)


def test_arguments_and_variables_arrive_as_typed(user):
    words = ["$$", "$(GPUJOB_NAME)", "$$(HOME)", "--gpus", "", "a  b", "é"]
    shell = ["sh", "-c", 'printf "%s\\n" "$KEPT" "$@"', "sh"]
    flags = [*IMAGE, "--no-prefix", "--env=KEPT=$(GPUJOB_NAME)=$$"]
    result = user.gpujob("run", *flags, "--", *shell, *words)
    assert result.stdout.splitlines() == ["$(GPUJOB_NAME)=$$", *words]


def test_the_exit_code_and_the_report_are_those_of_the_failure_that_ended_the_job(user):
    text = '[ $GPUJOB_INDEX = 0 ] && exec sleep 600; echo "no luck"; exit $((5 + GPUJOB_ATTEMPT))'
    result = user.gpujob("run", "-f-", stdin=documents(script(text, replicas=2, maxRetry=1)))
    assert result.exit_code == 6
    assert result.stdout == "[worker-1] no luck\n" * 2
    assert "job is Restarting: pod job-worker-1 failed with exit code 5" in result.stderr
    *_, cause, last_line = result.stderr.splitlines()
    assert re.fullmatch(
        r"First cause: pod job-worker-1 on node \S+, exit code 6 .*attempt 1", cause
    )
    assert last_line == "  | no luck"


def test_several_jobs_all_run_and_one_failure_decides(user):
    jobs = documents(script("echo one", "a"), script("echo two; exit 9", "b"))
    result = user.gpujob("run", "-f-", stdin=jobs)
    assert result.exit_code == 9
    assert sorted(result.stdout.splitlines()) == ["[a/worker-0] one", "[b/worker-0] two"]
    assert "a is Succeeded" in result.stderr


@pytest.mark.parametrize(
    ("spec", "ending", "code"),
    [
        ({"policies": [{"exitCode": 4, "action": "AbortJob"}]}, "Aborted", 4),
        ({"policies": [{"exitCode": 4, "action": "CompleteJob"}]}, "Succeeded", 0),
        ({"activeDeadlineSeconds": 0}, "Failed", 1),
    ],
)
def test_an_abort_a_completion_and_a_deadline_each_set_the_exit_code(user, spec, ending, code):
    result = user.gpujob("run", "-f-", stdin=documents(script("exit 4", **spec)))
    assert result.exit_code == code
    assert f"job is {ending}" in result.stderr


def test_a_restart_loses_and_repeats_no_line(user):
    result = user.gpujob("run", "-f-", stdin=documents(script(FIRST_ATTEMPT_FAILS, maxRetry=1)))
    assert result.stdout == "[worker-0] start 0\n[worker-0] bye\n[worker-0] start 1\n"
    assert result.output.index("bye") < result.output.index("Restarting")


def test_the_status_supplies_the_last_lines_of_a_log_that_could_not_be_read(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy:
        proxy.fail("get", "pods/log", status=503, times=math.inf)
        job = documents(script(FIRST_ATTEMPT_FAILS, maxRetry=1))
        result = invoke(user.through(proxy.kubeconfig), "run", "-f-", stdin=job)
    assert (result.exit_code, result.stdout) == (0, "[worker-0] start 0\n[worker-0] bye\n")
    assert "Warning: cannot read the log of pod job" in result.stderr


def test_a_pod_that_ends_before_the_watch_reports_it_is_heard(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy, proxy.hold("pods"):
        job = documents(script("echo hi"))
        result = invoke(user.through(proxy.kubeconfig), "run", "-f-", stdin=job)
    assert result.stdout == "[worker-0] hi\n"


def test_detach_submits_what_the_flags_say(user):
    plugins = ["--plugin=pytorch=--port=29500 --worker worker", "--plugin=env"]
    flags = [*IMAGE, *plugins, "--gpus=9", "--replicas=2", "--max-retry=1", "-d", "-ojson"]
    job = json.loads(user.gpujob("run", *flags, "python", "src/Fine_Tune.py", "-n", "1").stdout)
    assert job["metadata"]["name"].startswith("fine-tune-")
    assert user.job(job["metadata"]["name"])["spec"] == {
        "image": "busybox:1.37",
        "command": ["python", "src/Fine_Tune.py", "-n", "1"],
        "gpus": 9,
        "replicas": 2,
        "maxRetry": 1,
        "plugins": {"pytorch": ["--port=29500", "--worker", "worker"], "env": []},
    }


def test_a_name_that_is_taken_keeps_all_of_the_jobs_from_starting(user):
    user.create(script("true", "old", suspend=True))
    result = user.gpujob(
        "run", "-f-", stdin=documents(script("true", "new"), script("true", "old"))
    )
    assert result.exit_code == 1
    assert "the job old already exists" in result.stderr
    assert "add --replace" in result.stderr
    assert user.kubectl("get", "gj", "-oname").stdout == "gpujob.gpucloud.dev/old\n"


def test_it_says_why_it_waits_and_ctrl_c_detaches(user):
    flags = ["-n", user.namespace, "--name=big", "--gpus=3", *IMAGE]
    with user.start("run", *flags, "--", "true") as run:
        run.expect("Insufficient nvidia.com/gpu")
        run.process.send_signal(signal.SIGINT)
        assert run.finish() == 130
    assert run.lines[-2:] == [
        f"  Reattach: gpujob logs -f big -n {user.namespace}",
        f"  Stop:     gpujob terminate big -n {user.namespace}",
    ]
    assert user.status("big")["phase"] == "Pending"


def test_it_follows_a_suspended_job_and_ends_when_the_job_is_deleted(user):
    shell = ["sh", "-c", "echo attempt $GPUJOB_ATTEMPT; exec sleep 600"]
    with user.start("run", "--name=job", *IMAGE, "--", *shell) as run:
        run.expect("attempt 0")
        user.gpujob("suspend", "job")
        run.expect("job is Suspended")
        user.gpujob("resume", "job")
        run.expect("attempt 1")
        user.gpujob("delete", "job")
        assert run.finish() == 1
    assert run.lines[-1] == "job was deleted"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_detaches_as_ctrl_c_does(user, number):
    with user.start(
        "run", *IMAGE, "--name=job", "--", "sh", "-c", "echo up; exec sleep 600"
    ) as run:
        run.expect("] up")
        run.process.send_signal(number)
        run.expect("Reattach: gpujob logs -f job")
        assert run.finish() == 128 + number
