"""`code`, `setup`, secrets, `rerun` and functions, on the local cluster."""

import json
import random
import re
from contextlib import suppress

import pytest

import gpujob
from gpujob.api.names import LOG_EXCERPTS_ANNOTATION
from gpujob.kube import KubeError
from gpujob.plugins.commands import launcher_calls
from tests.support.commands import eventually, script

CHECK = """\
#!/bin/sh
cat 'dätä/a b' link; wc -c < noise; echo "$MADE ${#TOKEN} $SHARED $GPUJOB_ATTEMPT $1"
echo spoilt > link
[ "$GPUJOB_ATTEMPT" = 1 ]
"""


@pytest.mark.slow
def test_a_folder_and_secrets_reach_a_job_and_its_reruns_and_go_with_the_last(
    user, folder, monkeypatch
):
    noise = random.Random(0).randbytes(2_200_000)
    root = folder({"check": CHECK, "dätä/a b": "one\n", "noise": noise})
    (root / "check").chmod(0o755)
    (root / "link").symlink_to("dätä/a b")
    user.kubectl("create", "secret", "generic", "team", "--from-literal=SHARED=shared")
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    monkeypatch.chdir(root)
    setup = "set -- other words; cd /; export MADE=\"$(echo 'by setup')\""
    flags = "--code=.", f"--setup={setup}", "--secret-env=TOKEN", "--secret=team", "--max-retry=1"
    word = "$(TOKEN);$HOME"
    ran = user.gpujob("run", "--name=job", "--image=i", "--no-prefix", *flags, "./check", word)
    lines = [f"one\none\n2200000\nby setup 15 shared {attempt} {word}\n" for attempt in (0, 1)]
    before, remark, after = re.split("(gpujob: .*\n)", ran.stdout)
    assert (ran.exit_code, [before, after]) == (0, lines)
    assert "dätä/a b starts as it was sent" in remark
    assert "Sending 3 files of " in ran.stderr
    assert "hunter2" not in user.kubectl("get", "gj,pods,events", "-o=json").stdout + ran.output

    folder({"dätä/a b": "two\n"})
    monkeypatch.delenv("TOKEN")
    command = "--", "sh", "-c", "cat link; echo ${#TOKEN}"
    assert user.gpujob("rerun", "job", "--name=same", "--no-prefix", *command).stdout == "one\n15\n"
    user.kubectl("delete", "gj", "job")
    assert user.gpujob("rerun", "same", "--no-prefix", "--code=.").stdout == "two\n15\n"
    replaced = user.gpujob("rerun", "same", "--replace", "--dry-run", "-o=name")
    assert replaced.stdout.endswith("/same\n")
    user.kubectl("delete", "gj", "--all")
    eventually(lambda: user.kubectl("get", "secrets", "-o=name").stdout == "secret/team\n")


def test_a_job_with_tasks_takes_code_from_the_command_line(user, folder):
    def task(name, **container):
        template = {"spec": {"containers": [{"name": "c", "image": "i", **container}]}}
        return {"name": name, "template": template}

    tasks = [
        task("a", command=["cat"], args=["sub/f"]),
        task("b", command=["cat", "f"], workingDir="sub"),
        task("c", command=["sh", "-c", "cat $GPUJOB_CODE/sub/f; pwd"], workingDir="/usr"),
    ]
    job = json.dumps(script("") | {"spec": {"tasks": tasks}})
    root = folder({"sub/f": "hi\n"})
    ran = user.gpujob("run", "-f-", "--no-prefix", f"--code={root}", stdin=job)
    assert sorted(ran.stdout.split()) == ["/usr", "hi", "hi", "hi"]


@pytest.mark.parametrize(
    ("setup", "code", "excerpts"),
    [
        ("echo connection refused >&2; (exit 3)\necho went on", 3, "true"),
        ("echo private; exit", 1, "false"),
    ],
)
def test_a_failure_of_setup_says_so(client, setup, code, excerpts):
    document = script("echo began", setup=setup)
    document["metadata"]["annotations"] = {LOG_EXCERPTS_ANNOTATION: excerpts}
    job = client.submit(document)
    with pytest.raises(gpujob.JobFailed) as failed:
        client.wait(job)
    failure = failed.value.failure
    assert (failure.reason, failure.exit_code) == ("SetupFailed", code)
    said = failure.message.splitlines()[:-1]
    assert said == (["connection refused"] if excerpts == "true" else [])
    assert "failed in its setup" in client.why(job).findings[0].summary


def test_a_job_whose_code_is_missing_says_so_and_makes_no_pod(user):
    user.create(script("true", code={"digest": "abc", "parts": 2}))
    waiting = {"reason": "UploadMissing", "kind": "Secret", "name": "gpujob-code-abc-1"}
    user.status(waiting=waiting)
    assert "gpujob-code-abc-1 does not exist" in " ".join(user.gpujob("why", "job").stdout.split())
    assert not user.kubectl("get", "pods", "-o=name").stdout
    again = user.gpujob("rerun", "job")
    assert "give --code again" in again.stderr
    assert user.kubectl("get", "gj", "-o=name").stdout.count("\n") == 1


def test_a_function_returns_or_raises(client, folder):
    def work(size, fail=False):
        import os

        import helper

        if fail:
            raise KeyError("no such layer")
        return {"index": os.environ["GPUJOB_INDEX"], "text": helper.WORD * size}

    root = folder({"helper.py": "WORD = 'é> $(A)'"})
    good = gpujob.job(work, args={"size": 2000}, replicas=2, code=root)
    bad = gpujob.job(work, args={"size": 1, "fail": True}, code=root)
    good, bad = client.submit_all([good, bad])
    assert client.result(good) == {"index": "0", "text": "é> $(A)" * 2000}
    with pytest.raises(gpujob.JobFailed, match="raise KeyError") as failed:
        client.result(bad)
    assert failed.value.failure.exception == "KeyError: 'no such layer'"


@pytest.mark.parametrize("setup", [None, ":"])
@pytest.mark.parametrize("more", [{}, {"stall_timeout": "1m"}, {"restart_in_place": True}])
def test_plugins_and_the_local_node_see_the_users_own_command(setup, more):
    command = ["accelerate", "launch", "a.py"]
    job = gpujob.job(command, replicas=2, plugins=["pytorch"], setup=setup, **more)
    *_, pod = gpujob.render(job)
    command = pod["spec"]["containers"][0]["command"]
    assert command[-4:] == ["accelerate", "launch", "--cpu", "a.py"]
    assert [call.launcher for call in launcher_calls(command)] == ["accelerate launch"]


def test_setup_needs_a_command_to_come_before():
    with pytest.raises(gpujob.InvalidJob, match=r"spec\.command: needed for setup"):
        gpujob.job(image="i", setup="true")


@pytest.mark.parametrize("recovery", [None, {"mode": "InPlace"}])
def test_exec_sees_the_variables_and_the_folder_that_setup_left(client, folder, recovery):
    setup = "export MADE='two\nlines $x'; unset GONE"
    fields = {"code": folder({"sub/f": ""}), "workdir": "sub", "env": {"GONE": "1"}}
    command = ["sh", "-c", "echo up; sleep 600"]
    job = gpujob.job(command, setup=setup, restart_in_place=bool(recovery), **fields)
    job = client.submit(job)
    next(line for line in client.logs(job, follow=True) if line.text == "up")
    seen = client.exec(job, ["sh", "-c", 'echo "$MADE" "${GONE-gone}" "$1"; ls', "sh", "$$ é"])
    assert (seen.stdout.decode(), seen.stderr) == ("two\nlines $x gone $$ é\nf\n", b"")


@pytest.mark.filterwarnings("ignore:this ends attempt")
@pytest.mark.parametrize(
    "command", [["python", "-c", "import time; time.sleep(600)"], ["sleep", "600"]]
)
def test_exec_sees_the_size_of_a_job_that_was_scaled_in_place(client, command):
    job = client.submit(gpujob.job(command, replicas=2, plugins=["pytorch"], restart_in_place=True))

    def seen():
        with suppress(gpujob.JobError, KubeError):  # The pod may end while the command starts.
            return client.exec(job, ["printenv", "WORLD_SIZE", "GPUJOB_ATTEMPT"]).stdout.split()

    eventually(lambda: seen() == [b"2", b"0"])
    client.scale(job, 3)
    eventually(lambda: seen() == [b"3", b"1"])
    assert not re.search(b"gpujob_inpod|GPUJOB_LAUNCH", client.exec(job, ["env"]).stdout)


def test_any_exit_code_of_a_rank_or_of_setup_is_an_ordinary_failure(client):
    jobs = client.submit_all(
        [
            script("echo ran; exit 199", "rank", recovery={"mode": "InPlace"}),
            script("true", "setup", recovery={"mode": "InPlace"}, setup="echo ran; (exit 199)"),
        ]
    )
    for job, reason in zip(jobs, ["Error", "SetupFailed"], strict=True):
        with pytest.raises(gpujob.JobFailed) as failed:
            client.wait(job)
        assert (failed.value.failure.reason, failed.value.failure.exit_code) == (reason, 199)
        assert [line.text for line in client.logs(job)].count("ran") == 1
        assert not client.get(job.name).status.in_place


@pytest.mark.sandbox("each pod must see its own copy of a file that setup made")
@pytest.mark.slow
def test_a_pod_that_cannot_be_put_back_is_replaced_at_no_cost(client, folder):
    check = "test $(wc -c < large) = 9000000 && echo >> large && exit $((2 - GPUJOB_ATTEMPT))"
    large = "head -c 9000000 /dev/zero > large"
    fields = {"code": folder({"f": ""}), "replicas": 2, "max_retry": 2, "restart_in_place": True}
    jobs = client.submit_all(
        [
            gpujob.job(["sh", "-c", check], setup=large, **fields),
            gpujob.job(["sh", "-c", "exit $((2 - GPUJOB_ATTEMPT))"], setup="sleep 600 &", **fields),
        ]
    )
    for status in (client.wait(job).status for job in jobs):
        assert (status.attempt, status.retry_count, status.disruption_count) == (2, 2, 0)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_command_that_only_a_shell_can_start_or_none_ends_alike(client, folder, in_place):
    root = folder({"bare": "exit 5"})
    (root / "bare").chmod(0o755)
    commands = ["./bare"], ["./missing"]
    jobs = [gpujob.job(command, code=root, restart_in_place=in_place) for command in commands]
    for job, code in zip(client.submit_all(jobs), [5, 127], strict=True):
        with pytest.raises(gpujob.JobFailed) as failed:
            client.wait(job)
        assert failed.value.failure.exit_code == code
