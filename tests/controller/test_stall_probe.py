"""When silence is a stall, and what it costs to find out. tests/inpod has the real answers."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpujob.api.names import LOG_EXCERPTS_ANNOTATION, STACKS_REQUEST_ANNOTATION
from gpujob.controller.stall_probe import StallProbe
from gpujob.inpod.supervisor.protocol import stacks_line
from gpujob.kube import Unreachable
from tests.lifecycle.world import World
from tests.support.specs import short, task

MINUTE = timedelta(minutes=1)
AT = {"file": "train.py", "line": 7, "function": "main"}
RANK = {"digest": 1, "joined": True, "inCollective": False, "steps": 3, "at": AT}


class Pods:
    """Their logs and supervisors. Each logged one line at the start, and none since."""

    def __init__(self, spec=None, **fields):
        spec = spec or short(64, stallTimeout="10m") | {"command": ["python", "train.py"]} | fields
        self.world, self.probe = World(spec).start(), StallProbe()
        self.start = self.now = self.world.now
        self._pods = [replace(pod, running_since=self.now) for pod in self.world.pods.values()]
        self.last_line = {pod.name: (self.now, "starting") for pod in self._pods}
        self.advancing, self.deaf, self._advanced = set(), set(), {}
        self.outage, self.requests = False, 0

    async def logs(self, name, **_):
        self.requests += 1
        time, text = self.last_line[name]
        yield f"{time:%Y-%m-%dT%H:%M:%S.%f}Z {text}\n".encode()

    async def get(self, _, name, **__):
        rank = {"name": "RANK", "value": str(sorted(self.last_line).index(name))}
        return {"metadata": {}, "spec": {"containers": [{"env": [rank]}]}}

    async def annotate(self, pods, annotations):
        self.requests += len(pods)
        if self.outage:
            raise Unreachable("the API server is down")
        request = json.loads(annotations[STACKS_REQUEST_ANNOTATION])
        for name in {pod.name for pod in pods} - self.deaf:
            self.answer(name, request)

    def answer(self, name, request):
        idle = (self.now - self._advanced.get(name, self.start)).total_seconds()
        ranks = [RANK] if idle >= request["timeout"] else []
        self.last_line[name] = self.now, stacks_line(request, ranks, idle)

    async def run(self, minutes):
        """Until that time or a stall, and return whether there is one."""
        end = self.start + minutes * MINUTE
        while True:
            self._advanced |= dict.fromkeys(self.advancing, self.now)
            await self.probe.look(self, self, self.world.job, self._pods, self.now)
            if self.probe.stalled or self.now >= end:
                return self.probe.stalled
            self.now = min(end, self.probe.next_look)


@pytest.mark.parametrize("name", ["job-worker-0", "job-worker-40"])
async def test_a_silent_job_that_advances_lives_and_costs_three_requests_a_timeout(name):
    pods = Pods()
    pods.advancing = {name}
    assert not await pods.run(15)
    pods.requests = 0
    assert not await pods.run(75)
    assert pods.requests == 6 * 3


async def test_a_stall_is_timed_from_the_last_advance_and_says_where_the_ranks_are():
    pods = Pods()
    pods.advancing = {"job-worker-0"}
    assert not await pods.run(34)
    pods.advancing = set()
    assert await pods.run(60)
    assert (pods.now - pods.start) // MINUTE == 44
    (group,) = pods.probe.groups
    assert (len(group.ranks), group.at.line, pods.probe.has_stepped) == (64, 7, True)


async def test_a_process_that_names_no_rank_has_that_of_its_pod():
    tasks = [task("master"), task("worker", 2)]
    for each in tasks:
        each["template"]["spec"]["containers"][0]["command"] = ["python", "train.py"]
    pods = Pods({"tasks": tasks, "plugins": {"pytorch": []}, "stallTimeout": "10m"})
    assert await pods.run(15)
    assert [group.ranks for group in pods.probe.groups] == [(0, 1, 2)]


async def test_a_line_from_any_pod_counts_while_only_one_is_followed():
    pods = Pods()
    pods.advancing = {"job-worker-0"}
    assert not await pods.run(15)
    pods.advancing, pods.last_line["job-worker-9"] = set(), (pods.start + 24 * MINUTE, "step 9")
    assert not await pods.run(33)
    assert await pods.run(35)


async def test_a_private_log_is_asked_too_but_its_stacks_stay_there():
    pods = Pods()
    pods.world.job.stored.metadata.annotations[LOG_EXCERPTS_ANNOTATION] = "false"
    pods.advancing = {"job-worker-0"}
    assert not await pods.run(30)
    pods.advancing = set()
    assert (await pods.run(60), pods.probe.groups) == (True, [])


async def test_a_stall_that_a_policy_sits_out_lasts_until_the_ranks_advance():
    pods = Pods()
    assert await pods.run(11)
    for _ in range(30):
        pods.now += MINUTE
        assert await pods.run(0)
    pods.advancing = {"job-worker-5"}
    await pods.run(0)
    pods.answer("job-worker-5", {"id": 0, "timeout": 600})
    pods.now += MINUTE
    assert not await pods.run(90)


async def test_a_pod_that_does_not_answer_gets_as_long_as_a_kubelet_may_take():
    pods = Pods()
    pods.deaf = {"job-worker-0"}
    assert [await pods.run(minutes) for minutes in (11.4, 12.1)] == [False, True]


async def test_a_job_that_cannot_be_asked_for_now_is_not_stalled():
    pods = Pods()
    pods.outage = True
    assert not await pods.run(60)
    pods.outage = False
    assert await pods.run(70)


async def test_silence_alone_decides_for_a_program_with_no_hook():
    assert await Pods(command=["/trainer"]).run(10)
