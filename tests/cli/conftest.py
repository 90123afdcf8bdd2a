import pytest

from tests.support.commands import User
from tests.support.stage import install_crd


@pytest.fixture(scope="session")
def _with_the_crd(control_plane):
    install_crd(control_plane)
    return control_plane


@pytest.fixture
def unserved(_with_the_crd, tmp_path):
    """A user whose namespace has no controller, unless the test starts one."""
    with User(_with_the_crd, tmp_path) as user:
        yield user
