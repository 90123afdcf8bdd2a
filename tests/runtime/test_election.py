"""Elections on a real Lease. A long lease shows that something did not wait for it to run out."""

import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

from gpujob.kube import CONFIG_MAPS, Fenced, NotFound, connect
from gpujob.runtime import LeaderElector, LeaseTimings
from gpujob.runtime.lease import LEASES
from tests.runtime.helpers import now, until

SHORT = LeaseTimings(2, 1.5, 0.1)
LONG = LeaseTimings(600, 300, 0.05)


class Candidate:
    def __init__(self, client, namespace, identity, timings):
        self.elector = LeaderElector(
            client, "lock", namespace=namespace, identity=identity, timings=timings
        )
        self.terms = []  # The client of each.
        self.working = False
        self.task = asyncio.create_task(self.elector.run(self._lead))

    async def _lead(self, client):
        self.terms.append(client)
        self.working = True
        try:
            await asyncio.Event().wait()
        finally:
            self.working = False

    async def stop(self):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task

    async def settled(self):
        await until(lambda: self.working or self.elector.is_standing_by)
        return self


@pytest.fixture
async def client(control_plane):
    async with connect(kubeconfig=control_plane.kubeconfig) as client:
        yield client


@pytest.fixture
async def enter(client, proxy, namespace):
    async with AsyncExitStack() as stack:
        proxied = await stack.enter_async_context(connect(kubeconfig=proxy.kubeconfig))

        def enter(identity, timings, *, through_proxy=False):
            candidate = Candidate(
                proxied if through_proxy else client, namespace, identity, timings
            )
            stack.push_async_callback(candidate.stop)
            return candidate.settled()

        yield enter


@pytest.fixture
def lease(client, namespace):
    async def spec():
        return (await client.get(LEASES, "lock", namespace=namespace))["spec"]

    return spec


async def test_one_of_many_leads_and_a_clean_stop_hands_over_at_once(enter, lease):
    candidates = await asyncio.gather(*(enter(name, LONG) for name in "abcd"))
    for transitions in range(4):
        await until(lambda: any(candidate.working for candidate in candidates))
        [leader] = [candidate for candidate in candidates if candidate.working]
        spec = await lease()
        assert spec["holderIdentity"] == leader.elector.identity
        assert spec.get("leaseTransitions", 0) == transitions
        await leader.stop()
    assert (await lease())["holderIdentity"] == ""


async def test_a_leader_that_is_cut_off_stops_before_another_starts_and_comes_back(
    enter, proxy, namespace
):
    old = await enter("old", SHORT, through_proxy=True)
    new = await enter("new", SHORT)
    with proxy.fail(resource="leases", status=None, times=10**6):
        await until(lambda: new.working)
        assert not old.working
        with pytest.raises(Fenced):
            await old.terms[0].create(CONFIG_MAPS, {"metadata": {"name": "a"}}, namespace=namespace)
    await until(lambda: old.elector.is_standing_by)
    await new.stop()
    await until(lambda: old.working)
    assert len(old.terms) == 2


async def test_a_term_outlasts_its_duration_through_errors_and_a_dead_watch(enter, proxy, lease):
    leader = await enter("leader", SHORT, through_proxy=True)
    standby = await enter("standby", SHORT, through_proxy=True)
    await until(lambda: proxy.watching("leases"))
    proxy.silence("leases")
    faults = [proxy.fail("update", "leases"), proxy.lose_reply("update", "leases")]
    await until(lambda: len(proxy.requests("watch", "leases")) > 1)  # The standby tried, and lost.
    assert [fault.hits for fault in faults] == [1, 1]
    assert (leader.working, len(leader.terms), standby.terms) == (True, 1, [])
    assert (await lease())["holderIdentity"] == "leader"


async def test_the_holder_is_given_its_own_duration_whatever_its_clock_said(
    enter, client, namespace
):
    spec = {
        "holderIdentity": "dead",
        "leaseDurationSeconds": 1,
        "renewTime": "2000-01-01T00:00:00.000000Z",
    }
    await client.create(LEASES, {"metadata": {"name": "lock"}, "spec": spec}, namespace=namespace)
    started = now()
    heir = await enter("heir", LONG)
    await until(lambda: heir.working)
    assert now() >= started + 1


@pytest.mark.parametrize("how", ["taken", "deleted"])
async def test_a_term_ends_when_the_lease_is_taken_or_deleted(how, enter, client, namespace):
    leader = await enter("leader", LONG)
    if how == "taken":
        thief = {"spec": {"holderIdentity": "thief"}}
        await client.patch(LEASES, "lock", thief, namespace=namespace)
    else:
        await client.delete(LEASES, "lock", namespace=namespace)
    await until(lambda: leader.elector.is_standing_by or len(leader.terms) == 2)
    assert leader.elector.is_leader == (how == "deleted")
    with pytest.raises(Fenced):
        await leader.terms[0].delete(CONFIG_MAPS, "a", namespace=namespace)


@pytest.mark.parametrize("reply_is_lost", [False, True])
async def test_the_lease_is_released_only_after_the_last_write_has_landed(
    reply_is_lost, enter, proxy, lease, namespace
):
    leader = await enter("leader", LONG, through_proxy=True)
    if reply_is_lost:
        proxy.lose_reply("create", "configmaps")

    def stop_the_leader(_request):
        loop.call_soon_threadsafe(leader.task.cancel)
        asyncio.run_coroutine_threadsafe(until(lambda: not leader.working), loop).result()
        return False

    loop = asyncio.get_running_loop()
    proxy.fail("create", "configmaps", where=stop_the_leader)
    body = {"metadata": {"namespace": namespace, "name": "a"}}
    write = asyncio.create_task(leader.terms[0].create(CONFIG_MAPS, body))
    await asyncio.wait([write, leader.task])
    assert bool(write.exception()) == reply_is_lost
    assert (await lease())["holderIdentity"] == ("leader" if reply_is_lost else "")


async def test_the_outcome_of_the_work_is_the_outcome_of_run(client, namespace, lease):
    elector = LeaderElector(client, "lock", namespace=namespace)
    assert await elector.run(lambda _: asyncio.sleep(0, "done")) == "done"
    with pytest.raises(NotFound):
        await elector.run(lambda fenced: fenced.get(CONFIG_MAPS, "absent"))
    assert (await lease())["holderIdentity"] == ""


async def test_a_lease_that_can_never_be_had_is_an_error(client):
    with pytest.raises(NotFound, match="nowhere"):
        await LeaderElector(client, "lock", namespace="nowhere").run(lambda _: asyncio.sleep(0))


@pytest.mark.parametrize("timings", [(10, 10, 1), (10, 5, 5), (10, 5, 0)])
def test_timings_that_would_be_unsafe_are_refused(timings):
    with pytest.raises(ValueError, match="shorter"):
        LeaseTimings(*timings)
