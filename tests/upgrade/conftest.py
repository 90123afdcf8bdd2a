from functools import cache

import pytest

from tests.upgrade.releases import unpack


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Given a commit, the variables with which Python imports that release."""
    return cache(lambda commit: unpack(commit, tmp_path_factory.mktemp(commit)))
