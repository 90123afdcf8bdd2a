"""`scale` refuses a size that the controller would not carry out."""

import pytest

from gpujob import ActionRefused
from gpujob.sdk.jobs.actions import scale
from tests.sdk.insight.scenes import job
from tests.support.specs import short


def test_an_elastic_job_is_not_scaled_below_its_minimum():
    spec = short(3, recovery={"mode": "InPlace", "minReplicas": 2})
    stored = job(spec, "Running")
    for replicas in 2, 0:
        scale(stored, spec, replicas=replicas, task=None)
        assert spec["replicas"] == replicas
    with pytest.raises(ActionRefused, match="below its minReplicas, which is 2"):
        scale(stored, spec, replicas=1, task=None)
