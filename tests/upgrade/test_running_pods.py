"""Real pods that the second release started go on under this controller, supervisors and all."""

import pytest

from tests.support.commands import eventually
from tests.support.stage import install_crd
from tests.upgrade.releases import SECOND
from tests.upgrade.scene import released_scene

pytestmark = pytest.mark.slow

SEEN = "sent exported hush 2"  # Its code, what its setup exported, its secret and its size.


@pytest.fixture(scope="module")
def scene(programs, release, tmp_path_factory):
    with released_scene(release(SECOND), tmp_path_factory.mktemp("notes")) as scene:
        scene.released_pods = scene.get("pods")["items"]
        scene.tell("crashes-meanwhile", 1, "crash")
        install_crd(scene.cluster)
        with scene.controller({}):
            scene.status("crashes-meanwhile", retryCount=2)  # So the new controller is at work.
            yield scene


def versions(pods, job):
    return {
        (pod["metadata"]["uid"], pod["metadata"]["resourceVersion"])
        for pod in pods
        if pod["metadata"]["ownerReferences"][0]["name"] == job
    }


def assert_untouched(scene, job):
    assert versions(scene.get("pods")["items"], job) == versions(scene.released_pods, job)
    assert scene.seen(job, 1) == [SEEN] * 2


def finish(scene, job, size=2):
    """The attempt in which the job then succeeds, its retries and its disruptions."""
    for index in range(size):
        scene.tell(job, index, "finish")
    status = scene.status(job, phase="Succeeded")
    return status["attempt"], status["retryCount"], status.get("disruptionCount", 0)


@pytest.mark.parametrize(
    ("job", "index"), [("worker-crashes", 1), ("hub-crashes", 0), ("new-pods", 1)]
)
def test_the_next_crash_is_named_and_charged_once(scene, job, index):
    assert_untouched(scene, job)
    assert "rank.py" in scene.gpujob("stacks", job)
    scene.tell(job, index, "crash")
    assert scene.seen(job, 2) == [SEEN] * 2
    failure = scene.status(job, phase="Running")["failures"][-1]
    assert (failure["attempt"], failure["pod"]) == (1, f"{job}-worker-{index}")
    assert failure["exception"] == "ValueError: fault in attempt 1"
    pods = versions(scene.get("pods")["items"], job)
    scene.tell(job, index, "crash")
    assert scene.seen(job, 3) == [SEEN] * 2
    has_stayed = dict(pods).keys() == dict(versions(scene.get("pods")["items"], job)).keys()
    assert has_stayed == (job != "new-pods"), "this release's own pods restart in place again"
    assert finish(scene, job) == (3, 3, 0)
    for attempt in range(4):
        assert f"begins attempt {attempt}" in scene.gpujob("logs", job, f"--attempt={attempt}")


def test_a_crash_between_the_two_controllers_is_charged_once(scene):
    assert scene.seen("crashes-meanwhile", 2) == [SEEN] * 2
    assert finish(scene, "crashes-meanwhile") == (2, 2, 0)


def test_an_eviction_costs_no_retry(scene):
    assert_untouched(scene, "evicted")
    scene.cluster.kubectl("delete", "pod", "evicted-worker-1", "--wait=false")
    assert scene.seen("evicted", 2) == [SEEN] * 2
    assert finish(scene, "evicted") == (2, 1, 1)


def test_scaling_reaches_every_rank(scene):
    assert_untouched(scene, "scaled")
    scene.gpujob("scale", "scaled", "--replicas=3")
    assert scene.seen("scaled", 2, size=3) == ["sent exported hush 3"] * 3
    assert finish(scene, "scaled", size=3) == (2, 1, 0)


def test_a_suspended_job_saves_and_resumes(scene):
    assert_untouched(scene, "suspended")
    scene.gpujob("suspend", "suspended")
    eventually(lambda: len(list(scene.notes.glob("suspended/saved.*"))) == 2)
    scene.gpujob("resume", "suspended")
    assert scene.seen("suspended", 2) == [SEEN] * 2
    assert finish(scene, "suspended") == (2, 1, 0)


def test_a_job_finishes_in_its_pods_and_can_be_run_again(scene):
    assert_untouched(scene, "finishes")
    shown = scene.gpujob("exec", "finishes", "--", "sh", "-c", "cat cfg; echo $TOKEN")
    assert "senthush" in shown
    assert finish(scene, "finishes") == (1, 1, 0)
    scene.gpujob("rerun", "finishes", "-d", "--name=again")
    assert scene.seen("again", 0) == [SEEN] * 2


def test_a_sweep_and_its_follower_go_on(scene):
    assert not (scene.notes / "sweep-1").exists()
    assert finish(scene, "sweep-0", size=1) == (0, 0, 0)
    assert scene.seen("sweep-1", 0, size=1) == ["sent exported hush 1 0.2"]
    assert finish(scene, "sweep-1", size=1) == (0, 0, 0)
    scene.status("follower", phase="Succeeded")
    table = scene.gpujob("progress", "-l", "gpucloud.dev/sweep=sweep")
    assert ("0.1" in table, "0.2" in table) == (True, True)


def test_functions_keep_their_results_are_retried_and_can_be_run_again(scene):
    (scene.notes / "function-go").touch()
    scene.gpujob("rerun", "function-done", "-d", "--name=function-again")
    for job in "function-done", "function", "function-again":
        assert scene.client.result(job) == 6
    assert scene.status("function", phase="Succeeded")["retryCount"] == 1
