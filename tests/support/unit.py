"""`pytest --unit`: only the tests that need no cluster, with the cluster programs out of reach."""

import sys

import pytest

# A test that uses one of these, directly or through another fixture, gets the mark `cluster`.
CLUSTER_FIXTURES = {"bare_cluster", "cluster", "local_cluster", "plane", "programs"}
OTHER_TARGETS = ("cluster", "frameworks", "node", "slow")

# No folder can be made here, so subprocesses too fail at once, with this path in their error.
NO_CACHE = "/dev/null/a-test-that-runs-cluster-programs-needs-the-fixture-named-programs"


def pytest_addoption(parser):
    parser.addoption("--unit", action="store_true", help=__doc__)


def pytest_configure(config):
    if config.getoption("unit"):
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setenv("XDG_CACHE_HOME", NO_CACHE)
        patch.setitem(sys.modules, "torch", None)  # As in the install of `make test-unit`.


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(config, items):
    kept, others = [], []
    for item in items:
        if not CLUSTER_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("cluster")
        # Each import of torch takes seconds, and so does the installation's own control plane.
        if item.get_closest_marker("torch") or _installs(item):
            item.add_marker("slow")
        (others if any(map(item.get_closest_marker, OTHER_TARGETS)) else kept).append(item)
    if config.getoption("unit"):
        config.hook.pytest_deselected(items=others)
        items[:] = kept


def _installs(item):
    return item.path.parent.name == "install" and "plane" in item.fixturenames


@pytest.fixture(params=["first seeds", pytest.param("other seeds", marks=pytest.mark.slow)])
def seeds(request):
    """The seeds of a long property run. `make test` plays an eighth, and `test-slow` the rest."""
    if request.param == "first seeds":
        return lambda count: range(count // 8)
    return lambda count: range(count // 8, count)
