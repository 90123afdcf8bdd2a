"""What observers and an oversight are told."""

import asyncio

from gpujob.runtime import Controller, Informer, Oversight
from tests.runtime.helpers import running, until


async def test_an_informer_reports_each_change_as_old_and_new(items):
    informer, changes = Informer(items.watcher()), []
    informer.observe(lambda *pair: changes.append(pair))
    red = await items.put("a", "red")
    async with running(informer.run()):
        await informer.synced.wait()
        blue = await items.put("a", "blue")
        await items.delete("a")
        await until(lambda: len(changes) == 3)
    assert changes == [(None, red), (red, blue), (blue, None)]


async def test_a_controller_reports_its_queue_and_each_pass(items):
    mistake, go_on, passes = ValueError("once"), asyncio.Event(), []

    async def reconcile(_key):
        await go_on.wait()
        if not passes:
            raise mistake

    controller = Controller(reconcile, Informer(items.watcher()), workers=1)
    controller.observe(passes.append)
    for name in "abc":
        await items.put(name)
    async with running(controller.run()):
        await until(lambda: controller.queue_depth == 2)
        go_on.set()
        await until(lambda: len(passes) == 4)
    assert [done.error for done in passes] == [mistake, None, None, None]
    assert passes[1].waited >= passes[0].seconds  # It was queued all through the first pass.


async def test_an_oversight_covers_the_informers_started_in_it_while_they_run(items, proxy):
    with Oversight(silence=0.2) as oversight, proxy.hold():
        async with running(Informer(items.watcher()).run()):
            await until(lambda: oversight.stalled() == {"secrets": True})
        assert oversight.stalled() == {}
    outside = Informer(items.watcher())
    async with running(outside.run()):
        await outside.synced.wait()
        assert oversight.stalled() == {}
