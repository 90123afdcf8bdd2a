"""What stopping pods and keeping their logs ask of the API server."""

from gpujob.kube import PODS, SECRETS
from tests.support.specs import short
from tests.support.stage import eventually


async def run_on_a_node(stage, spec):
    pods = await stage.run_job(spec, 2)
    for name in pods:
        await stage.bind(name, "node")
    await stage.restart_controller()  # So that it has seen the node.
    stage.proxy.clear()
    return pods


async def test_suspending_costs_one_write_for_each_pod_and_resuming_replaces_them(stage):
    pods = await run_on_a_node(stage, short(2))
    await stage.edit(suspend=True)
    await stage.obey(*pods)
    await stage.status(phase="Aborted")
    assert [len(stage.proxy.requests(verb, "pods")) for verb in ("patch", "delete")] == [2, 0]
    await stage.edit(suspend=False)
    await stage.pods(2, attempt=1)  # Though no node answers for their logs.
    assert not await stage.all(SECRETS)


async def test_a_pod_that_may_not_be_stopped_is_deleted(stage):
    await run_on_a_node(stage, short(2))
    stage.proxy.fail("patch", "pods", status=403, times=2)
    await stage.edit(request={"id": "1", "action": "TerminateJob"})

    async def deleted():
        return all("deletionTimestamp" in p["metadata"] for p in (await stage.all(PODS)).values())

    await eventually(deleted)
