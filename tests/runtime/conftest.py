import pytest

from gpujob.kube import connect
from tests.runtime.helpers import Items
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(control_plane, tmp_path):
    with Proxy(control_plane.kubeconfig, tmp_path) as proxy:
        yield proxy


@pytest.fixture
async def items(control_plane, proxy, namespace):
    async with (
        connect(kubeconfig=control_plane.kubeconfig) as direct,
        connect(kubeconfig=proxy.kubeconfig) as proxied,
    ):
        yield Items(direct, proxied, namespace)
