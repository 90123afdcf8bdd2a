import pytest

from tests.kubelet.jobs import jobs_on


@pytest.fixture
def jobs(local_cluster, request):
    with jobs_on(local_cluster, request) as jobs:
        yield jobs
