import pytest

from tests.api.support import Server
from tests.support.stage import install_crd


@pytest.fixture(scope="session")
def crd_installed(control_plane):
    install_crd(control_plane)


@pytest.fixture(scope="module")
def server(control_plane, crd_installed):
    return Server(control_plane)
