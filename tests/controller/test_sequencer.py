"""Chains and sweeps: the controller keeps the order and the limit, across its own restart too."""

from gpujob.kube import PODS
from tests.support.specs import short
from tests.support.stage import GPUJOBS, eventually


def after(*names, condition="Succeeded"):
    return short(after=[{"job": name, "condition": condition} for name in names])


async def waiting(stage, name, reason):
    status = await stage.status(name, where=lambda s: s.get("waiting", {}).get("reason") == reason)
    return status["waiting"]


async def finish(stage, name, code=0):
    await stage.status(name, where=lambda status: status["tasks"][0].get("createdIndexes"))
    await stage.exit(name, code)


async def test_a_chain_runs_in_order_and_remembers_what_has_gone(stage):
    await stage.submit(after("data", "train") | {"activeDeadlineSeconds": 600}, "eval")
    assert (await waiting(stage, "eval", "PredecessorMissing"))["name"] == "data"
    await stage.submit(short(ttlSecondsAfterFinished=0), "data")
    await stage.submit(after("data"), "train")
    await waiting(stage, "train", "Predecessor")
    assert list(await stage.pods(1)) == ["data"]
    await finish(stage, "data")

    async def data_is_gone():
        return "data" not in await stage.all(GPUJOBS)

    await eventually(data_is_gone)
    await stage.restart_controller()
    assert "startTime" not in await stage.status("eval", predecessorsDone=["data"])
    await finish(stage, "train")
    await finish(stage, "eval")
    await stage.status("eval", phase="Succeeded")


async def test_a_failure_ends_its_followers_but_for_those_that_wait_for_any_end(stage):
    await stage.submit(short(), "train")
    await stage.submit(after("train"), "eval")
    await stage.submit(after("eval"), "report")
    await stage.submit(after("train", condition="Finished"), "cleanup")
    await finish(stage, "train", 3)
    status = await stage.status("eval", phase="Failed", reason="PredecessorFailed")
    assert (status["cause"]["job"], "exit code 3" in status["message"]) == ("train", True)
    await stage.submit(after("report"), "mail")
    assert (await stage.status("mail", phase="Failed"))["message"] == (
        "It comes after report, which did not succeed, because train did not: "
        "Pod train failed with exit code 3"
    )
    assert set(await stage.pods(2)) == {"train", "cleanup"}


async def submit_member(stage, number, size, **spec):
    metadata = {
        "labels": {"gpucloud.dev/sweep": "lr"},
        "annotations": {"gpucloud.dev/sweep-size": str(size)} if size else {},
    }
    await stage.submit(short(**spec), f"lr-{number}", **metadata)


async def test_a_follower_waits_for_a_whole_sweep_even_one_that_is_still_being_created(stage):
    await stage.submit(after("lr"), "eval")
    await waiting(stage, "eval", "PredecessorMissing")
    await submit_member(stage, 0, 3)
    assert (await waiting(stage, "eval", "PredecessorSweep"))["name"] == "lr"
    await finish(stage, "lr-0")
    assert (await waiting(stage, "eval", "PredecessorMissing"))["name"] == "lr-1"
    for number in 1, 2:
        await submit_member(stage, number, 3, ttlSecondsAfterFinished=0)
    await stage.delete(GPUJOBS, "lr-0", propagation="Background")
    await stage.restart_controller()
    await finish(stage, "lr-2")
    status = await stage.status("eval", sweepsInProgress=[{"sweep": "lr", "done": "0,2"}])
    assert "startTime" not in status
    await finish(stage, "lr-1")
    await finish(stage, "eval")

    async def only_the_follower_is_left():
        return list(await stage.all(GPUJOBS)) == ["eval"]

    await eventually(only_the_follower_is_left)


async def test_one_failure_in_a_sweep_of_no_recorded_size_ends_its_follower(stage):
    for number in 0, 1:
        await submit_member(stage, number, None)
    await stage.submit(after("lr"), "eval")
    await stage.submit(after("lr", condition="Finished"), "cleanup")
    await finish(stage, "lr-1", 3)
    assert (await stage.status("eval", phase="Failed"))["cause"]["job"] == "lr-1"
    await stage.status("cleanup", sweepsInProgress=[{"sweep": "lr", "done": "1"}])
    await finish(stage, "lr-0")
    await stage.status("cleanup", predecessorsDone=["lr"])


async def test_a_restart_or_a_new_run_does_not_jump_the_order(stage):
    await stage.submit(short(), "train")
    await stage.submit(after("train"), "eval")
    await waiting(stage, "eval", "Predecessor")
    await stage.edit("eval", request={"id": "1", "action": "RestartJob"})
    assert "startTime" not in await stage.status("eval", attempt=1)
    await finish(stage, "train")
    await finish(stage, "eval")
    await stage.status("eval", phase="Succeeded")

    await stage.edit("train", run=1)
    await stage.edit("eval", run=1)
    await waiting(stage, "eval", "Predecessor")
    await stage.status("train", attempt=1)
    await finish(stage, "train")
    await stage.status("eval", attempt=2, predecessorsDone=["train"])

    await stage.delete(GPUJOBS, "train", propagation="Background")
    await stage.edit("eval", run=2)
    assert "startTime" in await stage.status("eval", attempt=3, predecessorsDone=["train"])


async def test_a_cycle_is_reported_and_can_be_broken(stage):
    for name, other in ("ab", "bc", "ca"):
        await stage.submit(after(other), name)
    assert (await waiting(stage, "a", "PredecessorCycle"))["awaited"] == ["a", "b", "c"]
    await stage.edit("c", after=None)
    await waiting(stage, "a", "Predecessor")
    assert list(await stage.pods(1)) == ["c"]


async def test_a_group_keeps_its_limit_and_goes_oldest_first(stage):
    async def live():
        pods = await stage.all(PODS)
        return {name for name, pod in pods.items() if pod["status"]["phase"] == "Pending"}

    async def until_live(*numbers):
        async def matches():
            found = await live()
            assert len(found) <= 2
            return found == {f"s-{number}" for number in numbers}

        await eventually(matches)

    await stage.stop_controller()
    for number in range(7, 13):
        await stage.submit(short(concurrency={"group": "s", "limit": 2}), f"s-{number}")
    await stage.start_controller()
    await until_live(7, 8)
    await waiting(stage, "s-12", "Concurrency")
    await stage.quiet()
    requests = len(stage.proxy.requests())
    await stage.advance(600)
    assert len(stage.proxy.requests()) == requests
    await finish(stage, "s-8", 1)
    await until_live(7, 9)
    await stage.restart_controller()
    await stage.edit("s-7", suspend=True)
    await until_live(9, 10)
    await stage.edit("s-7", suspend=False)
    await waiting(stage, "s-7", "Concurrency")
    await stage.delete(GPUJOBS, "s-9", propagation="Background")
    await until_live(7, 10)


async def test_a_turn_that_the_cache_does_not_show_yet_is_not_given_twice(stage):
    group = {"concurrency": {"group": "s", "limit": 1}}
    await stage.submit(short(suspend=True, **group), "older")
    await stage.status("older", phase="Aborted")
    with stage.proxy.hold("gpujobs"):  # Both changes then arrive before either status does.
        await stage.submit(short(**group), "younger")
        await stage.edit("older", suspend=False)
    await stage.pods(1)
    await stage.quiet()
    assert len(await stage.all(PODS)) == 1
