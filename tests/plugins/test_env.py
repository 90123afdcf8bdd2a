from tests.plugins.jobs import Rendered, task


def test_all_containers_get_the_index():
    init = [{"name": "setup", "image": "example/image"}]
    job = Rendered({"env": []}, task("worker", 2, initContainers=init))
    found = [job.env_of(container) for container in job.pod("worker", 1).all_containers]
    assert found == [{"VK_TASK_INDEX": "1", "VC_TASK_INDEX": "1"}] * 2
