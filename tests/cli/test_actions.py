"""The commands that change jobs, and `wait`."""

import json
import re
import subprocess

import pytest

from tests.support.commands import REPOSITORY, documents, environment, invoke, script
from tests.support.specs import job_document, task

FOR_EVER = "exec sleep 600"


def by_gpujob(user, command, name):
    flags = ["--replicas=4"] if command == "scale" else []
    result = user.gpujob(command, name, *flags)
    assert result.exit_code == 0, result.stderr


def by_kubectl(user, command, name):
    page = (REPOSITORY / "docs/cli.md").read_text(encoding="utf-8")
    [line] = re.findall(r"`(kubectl patch .*?)`", page)
    [patch] = re.findall(rf"^\| `{command}` \| `(.*?)`", page, re.M)
    line = line.replace("train", name).replace("PATCH", f"'{patch}'").replace("ID", f"{command}-1")
    subprocess.run(["sh", "-c", line], env=environment(user.kubeconfig), check=True)


@pytest.mark.parametrize("act", [by_gpujob, by_kubectl])
def test_each_command_and_its_kubectl_equivalent_change_the_job_alike(user, act):
    user.create(script(FOR_EVER))
    user.create(script(FOR_EVER, "other"))
    user.status(phase="Running")

    act(user, "restart", "job")
    user.status(phase="Running", attempt=1)
    act(user, "suspend", "job")
    user.status(phase="Aborted")
    act(user, "scale", "job")
    act(user, "resume", "job")
    status = user.status(phase="Running", attempt=2, retryCount=0)
    assert status["tasks"][0]["running"] == 4

    act(user, "terminate", "job")
    act(user, "complete", "other")
    user.status(phase="Terminated")
    user.status("other", phase="Succeeded")
    by_gpujob(user, "delete", "job")
    assert user.kubectl("get", "gj", "-oname").stdout == "gpujob.gpucloud.dev/other\n"


def test_resume_revives_a_job_that_a_policy_aborted_and_wait_tells_both_endings(user):
    policies = [{"exitCode": 3, "action": "AbortJob"}]
    user.create(script("[ $GPUJOB_ATTEMPT = 1 ] || exit 3", policies=policies))
    aborted = user.gpujob("wait", "job")
    assert aborted.exit_code == 3
    assert "First cause: pod job" in aborted.stderr
    assert user.gpujob("wait", "job", "--for=aborted").stdout == "job is Aborted\n"

    assert user.gpujob("resume", "job").stdout == "gpujob.gpucloud.dev/job resumed\n"
    succeeded = user.gpujob("wait", "job", "-oname")
    assert (succeeded.exit_code, succeeded.stdout) == (0, "gpujob.gpucloud.dev/job\n")
    assert user.gpujob("wait", "job", "--for=Running").exit_code == 0
    assert "will not be Failed" in user.gpujob("wait", "job", "--for=Failed").stderr
    assert user.gpujob("restart", "job").stderr == "Error: cannot restart job: it is Succeeded\n"


def test_wait_times_out(unserved):
    unserved.create(script("true"))
    result = unserved.gpujob("wait", "job", "--timeout=100ms")
    assert result.exit_code == 124
    assert result.stderr == "Error: timed out; job is not yet seen by a controller\n"
    assert unserved.gpujob("wait", "job", "--timeout=soon").exit_code == 2
    assert unserved.gpujob("wait", "-l", "team=none").exit_code == 1


def test_a_request_made_while_the_controller_is_down_takes_effect_once(unserved, monkeypatch):
    monkeypatch.setattr("gpujob.sdk.jobs.editing._LONGEST_PAUSE_SECONDS", 0.01)
    unserved.create(script(FOR_EVER))
    assert unserved.gpujob("restart", "job").exit_code == 0
    request = unserved.job()["spec"]["request"]

    refused = unserved.gpujob("restart", "job")
    assert refused.exit_code == 1
    assert "an earlier request to restart it has not been carried out" in refused.stderr
    assert unserved.job()["spec"]["request"] == request

    for replicas in "23":
        unserved.gpujob("scale", "job", "--replicas", replicas)
        with unserved.start("controller", "-n", unserved.namespace):
            generation = unserved.job()["metadata"]["generation"]
            status = unserved.status(observedGeneration=generation)
        assert (status["lastRequestId"], status["attempt"]) == (request["id"], 1)


def test_jobs_are_chosen_as_with_kubectl(unserved):
    jobs = [script("true", name) for name in "abc"]
    for job in jobs[:2]:
        job["metadata"]["labels"] = {"team": unserved.namespace}
    unserved.kubectl("create", "-f-", stdin=documents(*jobs))

    names = unserved.gpujob("suspend", "-A", "-l", f"team={unserved.namespace}", "-oname").stdout
    assert names == "gpujob.gpucloud.dev/a\ngpujob.gpucloud.dev/b\n"
    assert "suspend" not in unserved.job("c")["spec"]

    partly = unserved.gpujob("resume", "c", "nothing", *names.split(), "-ojson")
    assert partly.exit_code == 1
    assert [item["metadata"]["name"] for item in json.loads(partly.stdout)["items"]] == ["a", "b"]
    assert partly.stderr.splitlines() == [
        "Error: cannot resume c: it is Pending, not suspended or aborted",
        f"Error: there is no job nothing in the namespace {unserved.namespace}",
    ]

    by_file = unserved.gpujob("delete", "-f-", stdin=documents(jobs[0]))
    assert by_file.stdout == "gpujob.gpucloud.dev/a deleted\n"
    assert unserved.gpujob("delete", "a", "--ignore-not-found").output == ""
    assert unserved.gpujob("delete", "--all").stdout.count("deleted") == 2
    assert unserved.gpujob("delete", "--all").stderr == "No jobs found.\n"


@pytest.mark.parametrize("args", ["", "-A", "--selector=", "a -l x=y", "a -A", "a --all"])
def test_an_unclear_choice_deletes_nothing(tmp_path, args):
    assert invoke(tmp_path / "none", "delete", *args.split()).exit_code == 2


def test_scale_needs_a_task_only_where_there_are_several(unserved):
    unserved.create(job_document({"tasks": [task("master"), task("worker", 2)]}))
    unserved.create(job_document({"tasks": [task("only")]}, "plain"))

    assert (
        "say which task; it has master, worker"
        in unserved.gpujob("scale", "job", "--replicas=3").stderr
    )
    assert "no task ps" in unserved.gpujob("scale", "job", "--replicas=3", "--task=ps").stderr
    unserved.gpujob("scale", "job", "--replicas=0", "--task=worker")
    unserved.gpujob("scale", "plain", "--replicas=5")
    assert [t["replicas"] for t in unserved.job()["spec"]["tasks"]] == [1, 0]
    assert unserved.job("plain")["spec"]["tasks"][0]["replicas"] == 5
