import pytest

import gpujob
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(user, tmp_path):
    with Proxy(user.cluster.kubeconfig, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def proxied(user, proxy):
    with gpujob.Client(kubeconfig=proxy.kubeconfig, namespace=user.namespace) as client:
        yield client
