"""What a job owns comes back, with no watch on Secrets and no request from an idle job."""

from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, Resource
from tests.support.specs import short
from tests.support.stage import eventually

SERVICES = Resource("v1", "Service", "services")
OBJECTS = [(SERVICES, "job"), (CONFIG_MAPS, "job-svc"), (SECRETS, "job-ssh")]


async def uid_of(stage, resource, name):
    return (await stage.get(resource, name))["metadata"]["uid"]


async def replaced(stage, resource, name, uid):
    async def is_new():
        return await uid_of(stage, resource, name) != uid

    await eventually(is_new)


async def test_deleted_side_objects_come_back_and_the_pods_stay(stage):
    pods = await stage.run_job(short(2, plugins={"svc": [], "ssh": []}), 2)
    for objects, controller_is_down in ((OBJECTS[2:], False), (OBJECTS, True)):
        uids = [await uid_of(stage, *found) for found in objects]
        if controller_is_down:
            await stage.stop_controller()
        for found in objects:
            await stage.delete(*found)
        if controller_is_down:
            await stage.start_controller()
        for found, uid in zip(objects, uids, strict=True):
            await replaced(stage, *found, uid)
    await stage.quiet(2.5)
    assert "id_rsa" in (await stage.get(SECRETS, "job-ssh"))["data"]
    for name, pod in pods.items():
        assert await uid_of(stage, PODS, name) == pod["metadata"]["uid"]
    assert not stage.proxy.requests("list", "secrets") + stage.proxy.requests("watch", "secrets")
