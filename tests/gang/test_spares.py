"""What spares and `minReplicas` mean for each scheduler's group."""

import re
from dataclasses import replace

import pytest

from gpujob import gang
from gpujob.api.types.spares import Spares
from gpujob.gang.admission import kueue
from gpujob.manifests import JobManifests
from tests.gang.scenes import START, make_job, make_status
from tests.gang.test_planning import observe
from tests.support.specs import short

QUEUE = "kueue.x-k8s.io/queue-name"


def job_with(labels=None, **recovery):
    spec = short(4, command=["python"], recovery={"mode": "InPlace", **recovery})
    return make_job(spec, labels=labels or {})


@pytest.mark.parametrize("backend", ["native", "volcano", "kai", "coscheduling"])
@pytest.mark.parametrize(
    ("recovery", "fallback", "minimum"),
    [({"spares": 2}, "", 4), ({"minReplicas": 2}, "", 2), ({"minReplicas": 2}, "Probe", 4)],
)
def test_a_spare_joins_the_group_and_only_min_replicas_changes_its_minimum(
    backend, recovery, fallback, minimum
):
    job = job_with(**recovery)
    plan = gang.plan(job, observe(job, serving=backend)[0], START)
    groups = gang.groups(plan, make_status(spares=Spares(fallback=fallback)), ["worker"])
    assert set(re.findall(r"'min(?:Member|Count)': (\d+)", str(groups.wanted))) == {str(minimum)}
    spare = JobManifests(job.stored).draft("worker", 4, spare="job-spare-0")
    groups.join(spare)
    assert groups.wanted[-1]["metadata"]["name"] in str([spare.metadata, spare.spec])


@pytest.mark.parametrize(("labels", "system"), [({}, ""), ({QUEUE: "q"}, "Kueue")])
def test_kueue_rules_spares_out_only_for_a_job_in_one_of_its_queues(labels, system):
    job = job_with(labels, spares=1)
    observed = replace(observe(job)[0], admission={kueue.ADMISSION.title: ()})
    assert gang.plan(job, observed, START).placement.admission == system
