import pytest

import gpujob
from tests.support.commands import User


@pytest.fixture
def user(local_cluster, tmp_path):
    with User(local_cluster, tmp_path) as user:
        yield user


@pytest.fixture
def client(user):
    with gpujob.Client(kubeconfig=user.kubeconfig) as client:
        yield client
