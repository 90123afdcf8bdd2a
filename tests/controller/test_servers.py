"""A job does not wait for tasks that only serve the others."""

import pytest

from tests.plugins.jobs import Rendered, task


@pytest.mark.parametrize(
    ("plugin", "sizes", "clients"),
    [
        ("tensorflow", {"ps": 1, "worker": 2}, ["worker-0", "worker-1"]),
        ("mpi", {"master": 1, "worker": 2}, ["master-0"]),
    ],
)
async def test_the_job_succeeds_and_its_servers_are_stopped(stage, plugin, sizes, clients):
    tasks = [task(name, replicas) for name, replicas in sizes.items()]
    await stage.run_job({"plugins": {plugin: []}, "tasks": tasks}, 3)
    for client in clients:
        await stage.exit(f"job-{client}", 0)
    await stage.status(phase="Succeeded")
    assert sorted(await stage.pods(len(clients))) == [f"job-{client}" for client in clients]


@pytest.mark.parametrize(
    ("plugins", "sizes", "servers"),
    [
        ({"tensorflow": []}, {"chief": 1, "ps": 1, "worker": 2, "evaluator": 1}, {"ps", "worker"}),
        ({"tensorflow": []}, {"chief": 0, "ps": 1, "worker": 2}, {"ps"}),
        ({"tensorflow": []}, {"chief": 1, "worker": 2}, set()),
        ({"tensorflow": []}, {"ps": 1, "worker": 0, "board": 1}, set()),
        ({"tensorflow": ["--ps=store"]}, {"store": 1, "worker": 2}, {"store"}),
        ({"mpi": []}, {"master": 1}, set()),
        ({"mpi": []}, {"master": 0, "worker": 2, "fetch": 1}, set()),
        ({"ray": []}, {"head": 1, "worker": 2}, set()),
    ],
)
def test_a_task_is_a_server_only_where_its_framework_has_a_client_for_it(plugins, sizes, servers):
    job = Rendered(plugins, *(task(name, replicas) for name, replicas in sizes.items()))
    assert set(job.manifests.job.servers) == servers
