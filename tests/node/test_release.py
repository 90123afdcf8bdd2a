"""The controller's own pods."""

import json

import pytest

from tests.node.real.release import NAMESPACE, controller_logs

pytestmark = pytest.mark.node


def test_the_controller_runs_unprivileged_under_the_charts_account(real):
    pods = json.loads(real.kubectl("-n", NAMESPACE, "get", "pods", "-o", "json").stdout)["items"]
    assert [pod["spec"]["serviceAccountName"] for pod in pods] == ["gpujob-controller"] * 2
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    logs = controller_logs(real)
    assert logs
    assert "forbidden" not in logs.lower()
