"""When a job counts as idle, and what it costs to find out. tests/inpod has the real answers."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.api.facts.idleness import IDLE_ANSWER, Unwatched, why_unwatched
from gpujob.api.names import IDLE_REQUEST_ANNOTATION
from gpujob.api.validation.warnings import spec_warnings
from gpujob.controller.idle_probe import IdleProbe
from gpujob.kube import Unreachable
from gpujob.kube.log_tails import read_last_line
from tests.lifecycle.world import World
from tests.support.specs import short

MINUTE = timedelta(minutes=1)


class Pods:
    """Their logs, and the scripts in them that answer."""

    def __init__(self, **fields):
        spec = short(16, idleTimeout="1h") | {"command": ["sleep", "infinity"]} | fields
        self.world, self.probe = World(spec).start(), IdleProbe()
        self.start = self.now = self.world.now
        self._pods = [replace(pod, running_since=self.now) for pod in self.world.pods.values()]
        self.lines = {pod.name: [(self.now, "starting")] for pod in self._pods}
        self.in_use, self.deaf, self._used = set(), set(), {}
        self.outage, self.requests = False, 0

    async def logs(self, name, tail_lines, **_):
        self.requests += 1
        for time, text in self.lines[name][-tail_lines:]:
            yield f"{time:%Y-%m-%dT%H:%M:%S.%f}Z {text}\n".encode()

    async def annotate(self, pods, annotations):
        self.requests += len(pods)
        if self.outage:
            raise Unreachable("the API server is down")
        number, _ = annotations[IDLE_REQUEST_ANNOTATION].split()
        for name in {pod.name for pod in pods} - self.deaf:
            unused = int((self.now - self._used.get(name, self.start)).total_seconds())
            answer = f'[gpujob] {{"idleCheck":{number},"unusedSeconds":{unused}}}'
            self.lines[name].append((self.now, answer))

    async def run(self, minutes):
        """Until that time or until it is idle, and return whether it is."""
        end = self.start + minutes * MINUTE
        while True:
            self._used |= dict.fromkeys(self.in_use, self.now)
            is_idle = await self.probe.is_idle(self, self, self.world.job, self._pods, self.now)
            if is_idle or self.now >= end:
                return is_idle
            self.now = min(end, self.probe.next_look or end)


@pytest.mark.parametrize("name", ["job-worker-0", "job-worker-9"])
async def test_one_pod_in_use_keeps_the_job_and_costs_two_requests_a_timeout(name):
    pods = Pods()
    pods.in_use = {name}
    assert not await pods.run(90)
    pods.requests = 0
    assert not await pods.run(690)
    assert pods.requests == 10 * 2


@pytest.mark.parametrize("is_replaced", [False, True], ids=["one controller", "a new controller"])
async def test_the_time_runs_from_the_last_use(is_replaced):
    pods = Pods()
    pods.in_use = {"job-worker-3"}
    assert not await pods.run(100)
    pods.in_use = set()
    assert not await pods.run(150)
    pods.probe = IdleProbe() if is_replaced else pods.probe
    assert await pods.run(300)
    assert (pods.now - pods.start) // MINUTE == 160


async def test_what_cannot_be_told_is_not_idle():
    pods = Pods()
    pods.deaf = {"job-worker-7"}
    assert not await pods.run(300)
    pods.deaf, pods.outage = set(), True
    assert not await pods.run(600)
    pods.outage = False
    assert await pods.run(602)


async def test_a_verdict_that_could_not_be_stored_is_not_kept():
    pods = Pods()
    assert await pods.run(61)
    time, answer = pods.lines["job-worker-2"][-1]
    pods.lines["job-worker-2"].append((time, answer.rpartition(":")[0] + ":0}"))
    assert not await pods.run(100)


async def test_a_job_with_no_timeout_or_no_command_is_never_asked_and_the_second_is_told():
    for fields, warnings in ({"idleTimeout": "0"}, 0), ({"command": []}, 1):
        pods = Pods(**fields)
        assert (await pods.run(600), pods.requests) == (False, 0)
        found = [w for w in map(str, spec_warnings(pods.world.job)) if "idleTimeout" in w]
        assert len(found) == warnings


def test_a_job_is_not_watched_if_a_sidecar_may_do_its_work():
    main = {"name": "main", "image": "i", "command": ["sleep", "infinity"]}
    for policy, reason in ({}, None), ({"restartPolicy": "Always"}, Unwatched.SEVERAL_CONTAINERS):
        pod = {"containers": [main], "initContainers": [main | {"name": "server"} | policy]}
        world = World({"tasks": [{"name": "worker", "template": {"spec": pod}}]})
        assert why_unwatched(world.job) is reason


async def test_the_answers_are_no_output_of_the_jobs_and_so_hide_no_stall():
    pods = Pods()
    pods.in_use = {"job-worker-0"}
    await pods.run(200)
    assert len(pods.lines["job-worker-0"]) == 4
    last = await read_last_line(pods, "default", "job-worker-0", None, IDLE_ANSWER)
    assert (last.time, last.text) == (pods.start, "starting")
