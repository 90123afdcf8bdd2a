import asyncio
from functools import partial

import pytest

from gpujob.runtime.expectations import PATIENCE_SECONDS, Expectations
from tests.runtime.helpers import now, on_virtual_time


async def end_of_watch(expectations):
    """When a watch of an hour is cut short, or ends."""
    async with expectations.until_overdue():
        await asyncio.sleep(3600)
    return now()


@on_virtual_time
async def test_versions_are_met_in_numeric_order():
    expectations, met = Expectations(), []
    expectations.advance("8")
    for version in ("100", "9", "8", "10", "10"):
        expectations.add(version, partial(met.append, version))
    assert met == ["8"]
    expectations.advance("99")
    assert met == ["8", "9", "10", "10"]


@on_virtual_time
async def test_a_version_that_arrives_in_time_calls_for_no_list():
    expectations = Expectations()
    expectations.add("5", lambda: None)
    asyncio.get_running_loop().call_later(PATIENCE_SECONDS - 1, expectations.advance, "5")
    assert await end_of_watch(expectations) == 3600


@on_virtual_time
async def test_an_overdue_version_calls_for_a_list_and_is_not_met_by_time():
    expectations, met = Expectations(), []
    asyncio.get_running_loop().call_later(7, expectations.add, "5", partial(met.append, "5"))
    assert await end_of_watch(expectations) == 7 + PATIENCE_SECONDS
    assert met == []
    assert len(expectations.take_all()) == 1
    assert expectations.take_all() == []


@on_virtual_time
async def test_a_write_made_during_a_long_list_leaves_the_watch_its_full_time():
    expectations = Expectations()
    expectations.add("5", lambda: None)
    await asyncio.sleep(60)
    assert await end_of_watch(expectations) == 60 + PATIENCE_SECONDS


@pytest.mark.parametrize("version", [None, "", "opaque"])
@on_virtual_time
async def test_no_usable_version_calls_for_a_list_at_once(version):
    expectations, met = Expectations(), []
    expectations.add(version, partial(met.append, version))
    expectations.advance("1000")
    assert await end_of_watch(expectations) == 0
    assert met == []


@on_virtual_time
async def test_another_timeout_is_not_swallowed():
    with pytest.raises(TimeoutError):
        async with Expectations().until_overdue():
            raise TimeoutError
