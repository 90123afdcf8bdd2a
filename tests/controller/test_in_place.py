"""The controller and real supervisors restart in place, though either is away or cut off."""

import asyncio
import signal
from contextlib import suppress

import pytest

from gpujob.controller import hub_connection
from gpujob.inpod.supervisor import protocol
from gpujob.kube import EVENTS, PODS
from tests.faults.supervised import BE_KILLED_WHOLE, HANG, SupervisingKubelet, as_fields
from tests.inpod.pods import Pod
from tests.support.specs import task
from tests.support.stage import eventually

SIZE = 3
# Each rank waits for a file that names its attempt and index, and runs that.
OBEY = f"""
until [ -e "$STARTS.$GPUJOB_ATTEMPT.$INDEX" ]; do kill -0 $PPID || exit; sleep 0.05; done
. "$STARTS.$GPUJOB_ATTEMPT.$INDEX"
{HANG}
"""


class Job:
    def __init__(self, stage, kubelet, folder):
        self.stage, self.kubelet, self._folder = stage, kubelet, folder
        self.held_orders = {}  # By index, the orders that a slow kubelet has yet to pass on.
        self.slow = set()
        kubelet.scripts["job"], kubelet.on_order = OBEY, self._hold_if_slow

    async def start(self, **fields):
        worker = task("w", SIZE, pod={"nodeName": "node"})
        worker["template"]["spec"]["containers"][0]["command"] = ["python"]
        spec = {"tasks": [worker], "maxRetry": 5, "maxDisruptions": 0}
        await self.stage.submit(spec | {"recovery": {"mode": "InPlace"}} | fields)
        await self.runs(0)
        self._uids = await self._pod_uids()

    def do(self, attempt, indexes, script):
        for index in indexes:
            (self._folder / "draft").write_text(script)
            (self._folder / "draft").replace(self._folder / f"job.starts.{attempt}.{index}")

    async def has_started(self, attempt):
        await until(lambda: sum(a == attempt for a, _ in self.kubelet.starts("job")) == SIZE)

    async def runs(self, attempt):
        await self.has_started(attempt)
        return await self.stage.status(phase="Running", attempt=attempt)

    def container(self, index):
        return self.kubelet.containers[f"job-w-{index}"]

    async def replaced(self):
        """The indexes of the pods that are not the first of their name."""
        return [i for i, uid in enumerate(await self._pod_uids()) if uid != self._uids[i]]

    async def gather(self):
        """Crash attempt 0, and leave attempt 1 waiting for the last pod's order."""
        self.slow = {SIZE - 1}
        self.do(0, [1], "exit 7")
        await self.stage.pods(SIZE, attempt=1)
        await until(lambda: self.held_orders)

    def pass_orders_on(self):
        self.slow = set()
        for index, order in self.held_orders.items():
            self.container(index).order(**as_fields(order))

    def _hold_if_slow(self, pod, _):
        if pod.index in self.slow:
            self.held_orders[pod.index] = pod.order
        return pod.index in self.slow

    async def _pod_uids(self):
        return [pod["metadata"]["uid"] for _, pod in sorted((await self.stage.all(PODS)).items())]


async def until(condition):
    async def holds():
        return condition()

    return await eventually(holds)


def counts(status):
    return status["attempt"], status["retryCount"], status["disruptionCount"]


@pytest.fixture
async def job(stage, tmp_path):
    stage.proxy.node = kubelet = SupervisingKubelet(stage.client, stage.namespace, tmp_path)
    following = asyncio.create_task(kubelet.follow())
    yield Job(stage, kubelet, tmp_path)
    following.cancel()
    with suppress(asyncio.CancelledError):
        await following


async def test_a_crash_keeps_the_pods_and_the_controller_follows_no_log(job, stage):
    await job.start()
    job.do(0, [2], "echo 'Traceback (most recent call last):'; echo 'KeyError: 1'; exit 7")
    status = await job.runs(1)
    [failure] = status["failures"]
    assert (failure["pod"], failure["exitCode"]) == ("job-w-2", 7)
    assert (counts(status), await job.replaced()) == ((1, 1, 0), [])
    assert "KeyError: 1" in failure["message"]
    logs = stage.proxy.requests("get", "pods/log")
    assert [request for request in logs if request.query.get("follow")] == []


async def test_a_held_job_is_told_of_and_outlasts_its_controller(job, stage, webhook):
    await stage.restart_controller(destinations=webhook.folder)
    await job.start(maxRetry=0, notify="team", recovery={"mode": "InPlace", "holdOnFailure": "1h"})
    job.do(0, [2], "exit 7")
    message = (await webhook.messages(1))["job"]
    assert (message["event"], "exit code 7" in message["firstCause"]) == ("Held", True)
    await stage.restart_controller(destinations=webhook.folder)
    await stage.quiet()
    assert ((await stage.status())["phase"], await job.replaced()) == ("Held", [])


@pytest.mark.parametrize("have_given_up", [False, True])
async def test_a_crash_of_every_rank_in_a_pause_costs_one_retry(job, stage, have_given_up):
    await job.start()
    with stage.proxy.hold("pods"):  # Reports then come first, and the pods are relabelled.
        with stage.proxy.fail("update", "gpujobs/status", times=float("inf")) as outage:
            job.do(0, range(SIZE), "exit 7")
            await until(lambda: outage.hits)
            for index in range(SIZE * have_given_up):
                await until(lambda index=index: "exitCode" in job.container(index).log)
                job.container(index).order(0, protocol.EXIT)
                await until(lambda index=index: job.container(index).process.poll())
        await until(lambda: len(stage.proxy.requests("patch", "pods")) >= SIZE)
    status = await job.runs(1)
    assert (counts(status), len(await job.replaced())) == ((1, 1, 0), SIZE * have_given_up)


@pytest.mark.parametrize("script", ["", "exit 7", BE_KILLED_WHOLE])
async def test_an_attempt_that_begins_in_a_pause_goes_on_and_its_crash_counts(job, stage, script):
    await job.start()
    await job.gather()
    await stage.stop_controller()
    job.pass_orders_on()
    await job.has_started(1)
    job.do(1, [0], script)
    await stage.advance(120)
    await stage.start_controller()
    status = await job.runs(2 if script else 1)
    assert [failure["attempt"] for failure in status["failures"]] == [0, 1][: status["attempt"]]
    assert [attempt["reason"] for attempt in status["attempts"]][-1] == "PodFailed"


async def test_a_crash_in_a_pause_comes_before_a_later_eviction(job, stage):
    await job.start()
    await stage.stop_controller()
    job.do(0, [1], "exit 7")
    await until(lambda: "exitCode" in job.container(1).log)
    await stage.advance(10)
    later = stage.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    threat = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": later}
    await stage.set_pod_status("job-w-2", conditions=[threat])
    # Only the pod says when it was evicted, so it has to stay until the controller has seen it.
    await stage.patch(PODS, "job-w-2", {"metadata": {"finalizers": ["example.com/hold"]}})
    await stage.delete(PODS, "job-w-2")
    await stage.start_controller()
    await stage.status(attempt=1)
    await stage.patch(PODS, "job-w-2", {"metadata": {"finalizers": None}})
    assert counts(await job.runs(1)) == (1, 1, 0)


@pytest.mark.parametrize("index", range(SIZE))
async def test_a_container_killed_while_a_restart_gathers_is_no_incident(job, index):
    await job.start()
    await job.gather()
    job.container(index).process.kill()
    await job.stage.status(where=lambda status: status["inPlace"].get("fallback"))
    if index != SIZE - 1:
        job.pass_orders_on()
    status = await job.runs(1)
    assert (counts(status), await job.replaced()) == ((1, 1, 0), [index])
    assert status["inPlace"]["fallback"] == "ContainerEnded"


async def test_a_connection_that_was_dropped_in_silence_is_opened_again(job, stage, monkeypatch):
    await job.start()
    monkeypatch.setattr(hub_connection, "_QUESTION_EVERY_SECONDS", 0.2)
    monkeypatch.setattr(hub_connection, "_ANSWER_SECONDS", 1)
    await stage.restart_controller()
    await stage.edit(maxRetry=6)  # The pass that stores this has heard from the hub.
    await stage.status(observedGeneration=2)
    stage.proxy.cut_port_forwards(in_silence=True)
    job.do(0, [1], "exit 7")
    assert (counts(await job.runs(1)), await job.replaced()) == ((1, 1, 0), [])


@pytest.mark.parametrize("fallback", ["Unreachable", "Forbidden"])
async def test_a_hub_that_cannot_be_heard_is_found_out_before_a_crash(
    job, stage, tmp_path, request, fallback
):
    if fallback == "Forbidden":
        stage.proxy.fail("get", "pods/portforward", status=403, times=float("inf"))
    else:  # As when two jobs share a host's network.
        address = {"port": job.kubelet.port, "hub_host": job.kubelet.host_of("job")}
        other = Pod(tmp_path, ["sleep", "600"], **address)
        request.addfinalizer(other.end)
        await until(lambda: other.report()["joined"])
    await job.start()
    await stage.status(where=lambda status: status.get("inPlace", {}).get("fallback") == fallback)
    job.do(0, [1], BE_KILLED_WHOLE if fallback == "Forbidden" else "exit 7")
    assert (counts(await job.runs(1)), await job.replaced()) == ((1, 1, 0), [0, 1, 2])
    reasons = [event["reason"] for event in (await stage.all(EVENTS)).values()]
    assert reasons.count("NotInPlace") == 1


async def test_a_pod_that_cannot_reach_the_hub_is_found_out_before_a_crash(job, stage):
    job.kubelet.launch_fields["job-w-2"] = {"hub_host": job.kubelet.host_of("nobody")}
    await job.start()
    await stage.edit(maxRetry=6)
    await stage.status(observedGeneration=2)
    await stage.advance(45)
    await stage.status(where=lambda status: status.get("inPlace", {}).get("fallback"))
    job.do(0, [0], "exit 7")
    status = await job.runs(1)
    assert (counts(status), await job.replaced()) == ((1, 1, 0), [0, 1, 2])
    assert status["inPlace"]["fallback"] == "Unreachable"


@pytest.mark.slow
async def test_heartbeats_need_neither_the_api_server_nor_the_controller(job, stage):
    await job.start(maxDisruptions=1, recovery={"mode": "InPlace", "peerTimeout": "4s"})
    job.do(0, range(SIZE), "while kill -0 $PPID; do echo step; sleep 0.5; done")
    last = job.container(SIZE - 1).process

    def said(text):
        return min(job.container(index).log.count(text) for index in range(SIZE - 1))

    async def outlast_a_lease_and_freeze_a_pod():
        steps, pauses = said("step") + 12, said("paused")
        await until(lambda: said("step") >= steps)
        last.send_signal(signal.SIGSTOP)
        await until(lambda: said("paused") > pauses)

    await until(lambda: said("step"))
    with stage.proxy.fail(status=None, times=float("inf")):
        stage.proxy.cut()
        stage.proxy.cut_port_forwards()
        await outlast_a_lease_and_freeze_a_pod()
        last.send_signal(signal.SIGCONT)
        await until(lambda: said("going on") == said("paused"))
    await stage.edit(maxRetry=6)  # The pass that stores this has asked the hub.
    assert counts(await stage.status(observedGeneration=2)) == (0, 0, 0)

    await stage.stop_controller()
    await outlast_a_lease_and_freeze_a_pod()
    await stage.start_controller()
    status = await job.runs(1)
    assert (counts(status), await job.replaced()) == ((1, 0, 1), [SIZE - 1])
    assert status["failures"][0]["reason"] == "NodeLost"
