import pytest

from tests.support.commands import User


@pytest.fixture
def unserved(control_plane, tmp_path):
    """A user whose namespace has no controller, unless the test starts one."""
    with User(control_plane, tmp_path) as user:
        yield user
