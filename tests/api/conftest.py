import pytest

from tests.api.support import Server


@pytest.fixture(scope="module")
def server(control_plane):
    return Server(control_plane)
