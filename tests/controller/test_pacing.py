"""How the controller shares the API server among jobs."""

import asyncio

import pytest

from gpujob.controller.throttle import Throttle
from gpujob.kube import Exchange
from tests.support.specs import short
from tests.support.stage import eventually


class Server:
    def __init__(self, refuse=lambda item: False):
        self.refuse = refuse
        self.received, self.now, self.peak = [], 0, 0

    async def write(self, item):
        self.received.append(item)
        self.now += 1
        self.peak = max(self.peak, self.now)
        await asyncio.sleep(0)
        self.now -= 1
        if self.refuse(item):
            raise PermissionError(item)


@pytest.fixture(autouse=True)
def _no_time_passes(monkeypatch):
    monkeypatch.setattr("gpujob.controller.throttle._PASS_SECONDS", 3600)


@pytest.mark.parametrize(("allowed", "most_sent"), [(0, 1), (1, 5), (100, 132)])
async def test_a_refusal_ends_the_writes(allowed, most_sent):
    server = Server(refuse=lambda item: item >= allowed)
    with pytest.raises(PermissionError):
        await Throttle().spread(range(5000), server.write)
    assert allowed < len(server.received) <= most_sent


async def test_jobs_share_one_window_and_every_item_is_written_once():
    server, throttle = Server(), Throttle()
    await asyncio.gather(
        *(throttle.spread(range(n, n + 500), server.write) for n in (0, 500, 1000))
    )
    assert sorted(server.received) == list(range(1500))
    assert 16 < server.peak <= 32 + 3


async def test_a_small_job_does_not_wait_behind_a_large_one():
    server, throttle = Server(), Throttle()
    large = asyncio.create_task(throttle.spread(range(5000), server.write))
    while len(server.received) < 200:
        await asyncio.sleep(0)
    before = len(server.received)
    await throttle.spread(["small"], server.write)
    assert server.received[before] == "small"
    await large


async def test_one_overload_halves_the_window_once_and_successes_restore_it():
    server, throttle = Server(), Throttle()
    for _ in range(20):
        throttle.observe(Exchange("create", "pods", 429, seconds=60))
    await throttle.spread(range(500), server.write)
    assert server.peak == 16
    for _ in range(500):
        throttle.observe(Exchange("create", "pods", 201, seconds=0))
    assert throttle.window == 32


async def test_a_new_job_does_not_wait_for_the_first_list_of_pods(stage):
    await stage.stop_controller()
    await stage.submit(short(2))
    await stage.submit(short(suspend=True), "suspended")
    with stage.proxy.fail("list", "pods", status=429, times=1000, retry_after=1):
        starting = asyncio.create_task(stage.start_controller())
        assert set(await stage.pods(2)) == {"job-worker-0", "job-worker-1"}
        assert not stage.proxy.requests("update", "gpujobs/status")
    await starting
    await stage.status(phase="Pending", attempt=0)

    async def recorded():
        return (await stage.status())["tasks"][0]["pending"] == 2

    await eventually(recorded)
    assert len(stage.proxy.requests("create", "pods")) == 2


async def test_writes_that_each_outlast_a_pass_still_go_together(monkeypatch):
    monkeypatch.setattr("gpujob.controller.throttle._PASS_SECONDS", 0)
    written = []

    async def slow_write(item):
        await asyncio.sleep(0.1)
        written.append(item)

    await Throttle().spread(range(100), slow_write)
    assert len(written) >= 5
