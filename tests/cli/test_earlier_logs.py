"""Logs of pods whose work is over: stopped at the job's end, or deleted by a restart."""

import json
import os
import shlex
import sys
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest

import gpujob
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.sdk.logs.lines import LogLine, Source
from tests.support.commands import User, eventually, invoke, script

# Rank 1 fails once the others have spoken and the test lets it, after 300 KB in the first attempt.
RANKS = """
echo "step 7/100 loss=0.$((GPUJOB_ATTEMPT + 1))"
touch FOLDER/$GPUJOB_ATTEMPT-$GPUJOB_INDEX
[ $GPUJOB_INDEX = 1 ] || exec sleep 600
until [ -e FOLDER/$GPUJOB_ATTEMPT-0 -a -e FOLDER/$GPUJOB_ATTEMPT-2 ]; do sleep 0.1; done
until [ -e FOLDER/go-$GPUJOB_ATTEMPT ]; do sleep 0.1; done
[ $GPUJOB_ATTEMPT = 1 ] || seq -f %099g 3000
echo "crash $GPUJOB_ATTEMPT"; exit 3
"""


@pytest.fixture(scope="module")
def failed(local_cluster, tmp_path_factory):
    """A user whose jobs `job` and `private` have each failed twice."""
    with User(local_cluster, tmp_path_factory.mktemp("earlier")) as user:
        for name, excerpts in (("job", "true"), ("private", "false")):
            folder = local_cluster.workdir / f"{user.namespace}-{name}"
            folder.mkdir()
            job = script(
                RANKS.replace("FOLDER", shlex.quote(str(folder))), name, replicas=3, maxRetry=1
            )
            job["metadata"]["annotations"] = {"gpucloud.dev/log-excerpts": excerpts}
            user.create(job)
        # A pod that the controller has not yet seen running would be deleted, and not stopped.
        for attempt in 0, 1:
            for name in "job", "private":
                user.status(name, phase="Running", attempt=attempt)
                (local_cluster.workdir / f"{user.namespace}-{name}" / f"go-{attempt}").touch()
        user.status("private", phase="Failed")
        user.status(phase="Failed")
        yield user


def logs(user, *flags, job="job"):
    result = user.gpujob("logs", job, *flags)
    return result.stdout.splitlines(), result.stderr


def test_every_rank_of_the_last_attempt_is_stopped_and_can_be_read(failed):
    phases = ("get", "pods", "-o=jsonpath={.items[*].status.phase}")
    eventually(lambda: failed.kubectl(*phases).stdout.split() == ["Failed"] * 6)
    for flags in ((), ("-f",), ("--attempt=1",), ("--since=1h",)):
        lines, notes = logs(failed, "--grep=loss", *flags)
        assert sorted(lines) == [f"[worker-{n}] step 7/100 loss=0.2" for n in "012"]
        assert "log of" not in notes


def test_a_restart_keeps_the_end_of_the_first_cause_and_rank_0_and_names_the_rest(failed):
    lines, notes = logs(failed, "--previous", "--no-prefix")
    assert lines == ["step 7/100 loss=0.1", *(f"{n:099}" for n in range(380, 3001)), "crash 0"]
    assert "only the end of the log of pod job-worker-1 was kept from attempt 0" in notes
    assert "job has no log of worker-2 in attempt 0: a restart keeps only" in notes
    assert logs(failed, "--attempt=0", "--rank=1", "--tail=1") == (["[worker-1] crash 0"], "")


def test_the_sdk_takes_the_same_arguments(failed):
    with gpujob.Client(kubeconfig=failed.kubeconfig) as client:
        (line,) = client.logs("job", previous=True, pattern="crash")
        assert (line.text, line.source.attempt, line.source.rank) == ("crash 0", 0, 1)
        assert list(client.logs("job", attempt=0, ranks=[1], since=line.time))[-1] == line
        assert list(client.logs("job", since=datetime.now(UTC))) == []


def test_progress_reads_only_the_end_of_a_log_and_says_so(failed):
    cut = failed.gpujob("progress", "job", "--rank=1", "--tail=1")
    assert ("step 7" in cut.stdout, "only the last 1 line " in cut.stderr) == (False, True)
    whole = failed.gpujob("progress", "job", "--rank=1", "--tail=-1")
    assert ("step 7/100" in whole.stdout, whole.stderr) == (True, "")


def test_with_no_excerpts_nothing_is_kept_and_what_is_kept_goes_with_its_job(failed):
    lines, notes = logs(failed, "--previous", job="private")
    assert lines == []
    assert "no log of worker-{0-2} in attempt 0: its log excerpts are turned off" in notes
    (secret,) = json.loads(failed.kubectl("get", "secrets", "-ojson").stdout)["items"]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == failed.job()["metadata"]["uid"]


def test_whoever_may_not_get_secrets_is_told(failed):
    failed.kubectl("create", "role", "look", "--verb=get,list", "--resource=gpujobs,pods,pods/log")
    failed.kubectl("create", "rolebinding", "look", "--role=look", "--user=viewer")
    viewer = failed.through(failed.cluster.kubeconfig, user="viewer")
    said = eventually(lambda: (r := invoke(viewer, "logs", "job", "-p")).exit_code == 0 and r)
    assert (said.stdout, "you may not get Secrets" in said.stderr) == ("", True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--attempt=2", "job has no attempt 2, only attempts 0 to 1"),
        ("--previous -f", "only one of"),
        ("--since=yesterday", "a duration such as 10m"),
    ],
)
def test_what_cannot_be_asked_for_is_refused(failed, flags, words):
    result = failed.gpujob("logs", "job", *flags.split())
    assert (result.exit_code, words in result.stderr) == (1, True)


def test_a_pod_that_has_gone_is_said_to_be_and_progress_falls_back_on_what_was_kept(failed):
    failed.kubectl("delete", "pods", "job-worker-0", "job-worker-1", "job-worker-2")
    for flags in ((), ("-f",)):
        assert "job has no log of worker-{0,2}: deleted" in logs(failed, "--rank=0,2", *flags)[1]
    assert "add --previous" in logs(failed)[1]
    with gpujob.Client(kubeconfig=failed.kubeconfig) as client:
        (progress,) = client.progress("job")
    assert (progress.pod, progress.earlier_attempt, progress.step) == ("job-worker-0", 0, 7)


def test_what_folding_holds_is_bounded_in_bytes(monkeypatch):
    with Path(os.devnull).open("w", encoding="utf-8") as nowhere:
        monkeypatch.setattr(sys, "stdout", nowhere)
        printer, now = LogPrinter([], folded=True), datetime.now(UTC)
        source = Source("job", "pod", "worker", 0, 0, 0)
        tracemalloc.start()
        for number in range(2500):  # 50 MB
            printer.print(LogLine(source, now, str(number) + "x" * 20_000))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 40e6
