import asyncio
from contextlib import asynccontextmanager

import pytest

from gpujob.kube import CONFIG_MAPS, Forbidden
from gpujob.runtime import Controller, Informer, Key, expectations
from tests.runtime.helpers import running, take, until


class Recorder:
    """A controller with one worker, whose passes are queued as (name, record in the store)."""

    def __init__(self, watcher, *outcomes, related=()):
        self.informer = Informer(watcher)
        self.controller = Controller(self.reconcile, self.informer, related=related, workers=1)
        self.passes = asyncio.Queue()
        self.outcomes = list(outcomes)

    async def reconcile(self, key):
        self.passes.put_nowait((key.name, self.informer.store.get(key)))
        outcome = self.outcomes.pop(0) if self.outcomes else None
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome() if callable(outcome) else outcome

    async def next_pass(self):
        return (await take(self.passes, 1))[0]

    async def names(self, count):
        return [name for name, _ in await take(self.passes, count)]

    async def is_idle(self):
        """Whether a key that is added now is the next one worked on."""
        self.controller.enqueue(Key("", "marker"))
        return await self.names(1) == ["marker"]


@asynccontextmanager
async def recording(watcher, *outcomes, related=()):
    recorder = Recorder(watcher, *outcomes, related=related)
    async with running(recorder.controller.run()):
        await until(recorder.controller.ready.is_set)
        yield recorder


async def test_every_object_is_reconciled_at_the_start_and_on_each_change(items):
    listed = await items.put("a")
    async with recording(items.watcher()) as recorder:
        assert await recorder.next_pass() == ("a", listed)
        changed = await items.put("a", "red")
        assert await recorder.next_pass() == ("a", changed)
        await items.delete("a")
        assert await recorder.next_pass() == ("a", None)
        assert await recorder.is_idle()


async def test_a_related_change_wakes_the_keys_of_its_old_and_new_version(items):
    related = Informer(items.watcher(CONFIG_MAPS))
    by_colour = (related, lambda item: [items.key(item.colour)])
    async with recording(items.watcher(), related=[by_colour]) as recorder:
        await items.put("related", "red", CONFIG_MAPS)
        assert await recorder.names(1) == ["red"]
        await items.put("related", "blue", CONFIG_MAPS)
        assert await recorder.names(2) == ["red", "blue"]


async def test_no_pass_starts_before_every_store_is_filled(items):
    await items.put("a")
    watcher, may_list = items.watcher(CONFIG_MAPS), asyncio.Event()
    relist = watcher.relist

    async def slow_relist():
        await may_list.wait()
        return await relist()

    watcher.relist = slow_relist
    recorder = Recorder(items.watcher(), related=[(Informer(watcher), lambda _: [])])
    async with running(recorder.controller.run()):
        await items.put("b")
        await until(lambda: len(recorder.informer.store) == 2)
        assert recorder.passes.empty()
        assert not recorder.controller.ready.is_set()
        may_list.set()
        assert sorted(await recorder.names(2)) == ["a", "b"]


async def test_a_fresh_change_overtakes_the_first_list(items):
    for name in "abc":
        await items.put(name)

    async def make_a_change():
        await items.put("fresh")
        await until(lambda: len(recorder.informer.store) == 4)

    recorder = Recorder(items.watcher(), make_a_change)
    async with running(recorder.controller.run()):
        assert await recorder.names(4) == ["a", "fresh", "b", "c"]


async def test_a_pass_that_turns_cancellation_into_an_error_does_not_stop_shutdown(items):
    async def fail_in_clean_up():
        try:
            await asyncio.Event().wait()
        finally:
            raise OSError

    await items.put("a")
    async with recording(items.watcher(), fail_in_clean_up) as recorder:
        await recorder.next_pass()
    assert not recorder.controller.ready.is_set()
    assert recorder.passes.empty()


async def test_a_returned_delay_brings_another_pass(items):
    await items.put("a")
    async with recording(items.watcher(), 0.01, 0) as recorder:
        assert await recorder.names(3) == ["a"] * 3
        assert await recorder.is_idle()


async def test_errors_are_retried_and_each_is_logged_once(items, caplog):
    await items.put("a")
    errors = Forbidden("over quota"), Forbidden("over quota"), KeyError("a bug")
    async with recording(items.watcher(), *errors) as recorder:
        assert await recorder.names(4) == ["a"] * 4
    refusal, bug = caplog.records
    assert refusal.message == f"Reconciling {items.key('a')} failed, retrying: over quota"
    assert refusal.exc_info is None
    assert bug.exc_info[1] is errors[2]


async def test_a_failed_first_list_ends_the_run_with_its_own_error(items, proxy):
    proxy.fail("list", "configmaps", status=403)
    related = [(Informer(items.watcher(CONFIG_MAPS)), lambda _: [])]
    tasks = asyncio.all_tasks()
    with pytest.raises(Forbidden):
        await Recorder(items.watcher(), related=related).controller.run()
    assert asyncio.all_tasks() == tasks


async def test_an_expected_write_holds_its_key_until_the_store_shows_it(items, proxy):
    async with recording(items.watcher()) as recorder:
        with proxy.hold():
            written = await items.put("a")
            recorder.controller.expect(items.key("a"), recorder.informer, written.resource_version)
            recorder.controller.enqueue(items.key("a"))
            assert await recorder.is_idle()
        assert await recorder.next_pass() == ("a", written)
        assert await recorder.is_idle()
    assert len(proxy.requests("list")) == 1


async def test_a_write_that_changed_nothing_holds_nothing(items):
    await items.put("a")
    async with recording(items.watcher()) as recorder:
        await recorder.next_pass()
        same = await items.put("a")
        recorder.controller.expect(items.key("a"), recorder.informer, same.resource_version)
        recorder.controller.enqueue(items.key("a"))
        recorder.controller.enqueue(items.key("b"))
        assert await recorder.names(2) == ["a", "b"]


@pytest.mark.parametrize("colour", ["red", "hidden"])
async def test_a_write_that_the_watch_never_brings_forces_a_list(items, proxy, monkeypatch, colour):
    monkeypatch.setattr(expectations, "PATIENCE_SECONDS", 0.1)
    proxy.hold()
    async with recording(items.watcher(label_selector="colour=red")) as recorder:
        written = await items.put("a", colour)
        recorder.controller.expect(items.key("a"), recorder.informer, written.resource_version)
        recorder.controller.enqueue(items.key("a"))
        assert await recorder.next_pass() == ("a", written if colour == "red" else None)
    assert len(proxy.requests("list")) == 2


async def test_resyncs_share_one_list_which_wakes_only_what_changed(items, proxy):
    await items.put("deleted")
    await items.put("untouched")
    proxy.hold()
    async with recording(items.watcher()) as recorder:
        await recorder.names(2)
        await items.delete("deleted")
        written = {name: await items.put(name) for name in "ab"}
        proxy.fail("list", times=2)
        for name in written:
            recorder.controller.resync(items.key(name), recorder.informer)
            recorder.controller.enqueue(items.key(name))
        assert dict(await take(recorder.passes, 3)) == {"deleted": None, **written}
        assert await recorder.is_idle()
    assert [request.status for request in proxy.requests("list")] == [200, None, None, 200]


async def test_a_list_that_began_before_a_resync_does_not_end_it(items, proxy):
    watcher = items.watcher()
    relist, written = watcher.relist, []

    async def relist_then_write():
        events = await relist()
        if not written:
            written.append(await items.put("a"))
            recorder.controller.resync(items.key("a"), recorder.informer)
            recorder.controller.enqueue(items.key("a"))
        return events

    watcher.relist = relist_then_write
    proxy.hold()
    recorder = Recorder(watcher)
    async with running(recorder.controller.run()):
        assert await recorder.next_pass() == ("a", written[0])


async def test_an_idle_controller_only_reopens_its_watch(items, proxy, caplog):
    await items.put("a")
    async with recording(items.watcher(silence=2.6)) as recorder:
        await recorder.next_pass()
        await until(lambda: len(proxy.requests("watch")) >= 2)
        assert await recorder.is_idle()
    assert {request.verb for request in proxy.requests()[1:]} == {"watch"}
    assert not caplog.records
