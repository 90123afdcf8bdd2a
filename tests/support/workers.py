"""Deals the tests out under `--dist loadfile`, so that few workers start each shared cluster.

The tests are lined up with those of the local cluster at one end, and those of the control plane
towards the other. Half of the workers begin at each end. They meet among the unit tests, which are
short, and so they finish together.
"""

from functools import cached_property
from itertools import groupby

import pytest
from xdist.scheduler import LoadScopeScheduling


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=_place)


def _place(item):
    if "local_cluster" in item.fixturenames:
        return 0
    if "control_plane" in item.fixturenames:
        return 3
    if item.get_closest_marker("cluster"):  # It starts one of its own.
        return 5 if item.path.parent.name == "gang" else 4  # Those mostly wait, so they go first.
    return 1 if item.path.parent.name == "inpod" else 2  # Those run real supervisors, and are long.


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop a shared cluster once the worker is past its tests. Even an idle one costs CPU."""
    shared = {"local_cluster", "control_plane"}.intersection(item.fixturenames)
    is_lined_up = hasattr(item.config, "workerinput")
    if is_lined_up and shared and nextitem and shared.isdisjoint(nextitem.fixturenames):
        item.session._setupstate.teardown_exact(None)  # As after the last test of all.


def pytest_xdist_make_scheduler(config, log):
    if config.getoption("dist") != "loadfile":
        return None
    config.option.loadscopereorder = False  # Or it would sort the files by their number of tests.
    return _FromBothEnds(config, log)


class _FromBothEnds(LoadScopeScheduling):
    """A unit of work is those tests of one file that stand together in the line."""

    def _split_scope(self, nodeid):
        return self._units[nodeid]

    @cached_property
    def _units(self):
        runs = groupby(self.collection, lambda nodeid: nodeid.partition("::")[0])
        return {nodeid: str(number) for number, (_, run) in enumerate(runs) for nodeid in run}

    def _assign_work_unit(self, node):
        if int(node.gateway.id.removeprefix("gw")) % 2:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)
