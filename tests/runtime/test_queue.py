import asyncio
import gc
import weakref
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.runtime import WorkQueue
from tests.runtime.helpers import now, on_virtual_time


async def next_key(queue):
    """The next key, or None if an hour brings none."""
    try:
        return await asyncio.wait_for(queue.get(), 3600)
    except TimeoutError:
        return None


async def drain(queue):
    keys = []
    while (key := await next_key(queue)) is not None:
        keys.append(key)
        queue.done(key)
    return keys


@on_virtual_time
async def test_a_key_is_held_once_and_keeps_its_place():
    queue = WorkQueue()
    for key in "abacab":
        queue.add(key)
    assert await drain(queue) == ["a", "b", "c"]


@on_virtual_time
async def test_a_key_added_during_its_work_comes_back_once_that_is_done():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    queue.add("a")
    queue.add("a")
    assert await next_key(queue) is None
    queue.done("a")
    assert await drain(queue) == ["a"]


@on_virtual_time
async def test_fresh_keys_overtake_the_backlog():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, backlog=True)
    queue.add("d")
    queue.add("c")
    queue.add("d", backlog=True)
    assert await drain(queue) == ["d", "c", "a", "b"]


@on_virtual_time
async def test_a_new_delay_replaces_the_old_one():
    queue = WorkQueue()
    queue.add_after("later", 5)
    queue.add_after("later", 20)
    queue.add_after("sooner", 30)
    queue.add_after("sooner", 10)
    for expected in [("sooner", 10), ("later", 20)]:
        assert (await queue.get(), now()) == expected
        queue.done(expected[0])
    assert await drain(queue) == []


@on_virtual_time
async def test_work_on_a_key_cancels_its_delay():
    queue = WorkQueue()
    queue.add_after("a", 10)
    queue.add("a")
    assert await drain(queue) == ["a"]


@on_virtual_time
async def test_failures_back_off_up_to_thirty_seconds_for_one_key_until_it_succeeds():
    queue = WorkQueue()

    async def delay_after_failure(key):
        queue.add(key)
        await queue.get()
        start = now()
        queue.failed(key)
        assert await queue.get() == key
        queue.release(key)
        return now() - start

    delays = [await delay_after_failure("a") for _ in range(2000)]
    assert all(first < second for first, second in pairwise(delays[:9]))
    assert all(20 < delay <= 30 for delay in delays[9:])
    assert await delay_after_failure("b") <= 0.1

    queue.add("a")
    queue.done(await queue.get())
    assert await delay_after_failure("a") <= 0.1


@on_virtual_time
async def test_a_held_key_waits_for_every_release_and_blocks_no_other():
    queue = WorkQueue()
    queue.add("a")
    queue.add("b")
    queue.hold("a")
    queue.hold("a")
    queue.release("a")
    assert await drain(queue) == ["b"]
    queue.release("a")
    assert await drain(queue) == ["a"]


@on_virtual_time
async def test_a_hold_asks_for_no_work():
    queue = WorkQueue()
    queue.hold("a")
    queue.release("a")
    assert await drain(queue) == []


@on_virtual_time
async def test_a_worker_cancelled_as_it_wakes_leaves_the_key_to_another():
    queue = WorkQueue()
    first, second = asyncio.create_task(queue.get()), asyncio.create_task(queue.get())
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert await second == "a"


@on_virtual_time
async def test_a_key_that_is_done_is_forgotten():
    class Name:
        pass

    queue, key = WorkQueue(), Name()
    queue.add(key, backlog=True)
    queue.failed(await queue.get())
    queue.hold(key)
    queue.release(key)
    queue.add_after(key, 1e6)
    queue.add(key)
    queue.done(await queue.get())
    reference = weakref.ref(key)
    del key
    gc.collect()
    assert reference() is None


@settings(deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["add", "backlog", "hold", "wait"]), st.integers(0, 2))))
@on_virtual_time
async def test_no_add_is_lost_and_no_key_has_two_workers(steps):
    queue, wanted, busy, held = WorkQueue(), set(), set(), []

    async def work():
        while True:
            key = await queue.get()
            assert key in wanted
            assert key not in busy
            assert key not in held
            wanted.remove(key)
            busy.add(key)
            await asyncio.sleep(1.5)
            busy.remove(key)
            queue.done(key)

    def release(key):
        held.remove(key)
        queue.release(key)

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(work()) for _ in range(2)]
        for step, key in steps:
            if step == "wait":
                await asyncio.sleep(key)
            elif step == "hold":
                held.append(key)
                queue.hold(key)
                asyncio.get_running_loop().call_later(2.5, release, key)
            else:
                wanted.add(key)
                queue.add(key, backlog=step == "backlog")
        await asyncio.sleep(100)
        for worker in workers:
            worker.cancel()
    assert not wanted
