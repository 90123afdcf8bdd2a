"""The controller, `why` and `run --local` cannot disagree on whether a gang fits."""

from datetime import timedelta
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob import LocalClusterError
from gpujob.api.job import Job
from gpujob.api.quorum import Quorum
from gpujob.capacity import Census, Demand, Fits, Never, Quota, fit, fit_quota
from gpujob.controller.quota import would_refuse
from gpujob.gang.give_back import Pace, advise, waiting_gang
from gpujob.lifecycle import Slot
from gpujob.local.sizing import check_gangs_fit
from tests.capacity.cases import clusters, specs
from tests.sdk.insight.scenes import NOW, facts_of, job, nodes, unplaced, waiting_for, why

SEEDED = settings(deadline=None, derandomize=True)
KEY = "requests.nvidia.com/gpu"


def controller_says_never(stored, cluster):
    gang = waiting_gang(Job(stored), [unplaced(0, "a")], 0)
    advice = advise(gang, [], Census(cluster, NOW), NOW, Pace(*[timedelta(seconds=1)] * 3))
    return advice.waiting is not None and advice.waiting.reason == "NeverFits"


def why_says_never(stored, cluster):
    findings = why(stored, pods=[unplaced(0, "a")], nodes=cluster)
    return any(finding.topic in ("TooLarge", "Selector", "Taint") for finding in findings)


def run_local_says_never(stored, count, gpus):
    try:
        check_gangs_fit([stored], count, gpus)
    except LocalClusterError:
        return True
    return False


def first_pods(made):
    counts = Quorum.of(made).unfinished
    return [Slot(task, index) for task, count in counts.items() for index in range(count)]


def one_pod_of_each_task(made):
    return [Demand.all_of(made, {task: 1}) for task in {slot.task for slot in first_pods(made)}]


@SEEDED
@given(specs(), clusters())
def test_the_controller_and_why_agree_on_what_can_never_fit(spec, cluster):
    """`why` also speaks of a task that no node takes, though the gang can start without it."""
    stored = job(spec)
    homeless = any(isinstance(fit(d, cluster), Never) for d in one_pod_of_each_task(Job(stored)))
    assert why_says_never(stored, cluster) == (controller_says_never(stored, cluster) or homeless)


@SEEDED
@given(specs(pods=[{}]), st.integers(1, 3), st.integers(0, 5))
def test_run_local_and_a_quota_of_one_nodes_size_agree_with_the_controller(spec, count, gpus):
    stored, made = job(spec), Job(job(spec))
    never = controller_says_never(stored, nodes(count, gpus))
    # A job that is no gang is submitted all the same, so that its policies can be tried.
    assert run_local_says_never(stored, count, gpus) == (never and made.is_gang)
    if count == 1:
        verdict = fit_quota(Demand.of(made, Quorum.of(made)), Quota({KEY: Decimal(gpus)}, {}))
        assert isinstance(verdict, Never) == never


@SEEDED
@given(specs(pods=[{}]), st.integers(0, 8), st.integers(0, 4))
def test_the_controllers_quota_check_and_why_agree(spec, hard, used):
    stored = job(spec, **waiting_for("QuotaExceeded", name="q", refused="Pod/train-a-0"))
    made, document = Job(stored), {"spec": {"hard": {KEY: hard}}, "status": {"used": {KEY: used}}}
    finding = why(stored, quota=document)[0]
    quota = Quota.read(document, made)
    refuses = would_refuse(quota, made, first_pods(made)[: Quorum.of(made).size])
    if refuses:
        assert "Left" in facts_of(finding)
    else:
        assert fit_quota(Demand.of(made, Quorum.of(made)), quota) != Never(KEY)
    if "larger than the whole" in finding.summary:
        assert refuses or max(made.gpus_per_pod[s.task] for s in first_pods(made)) > hard
    elif "Left" not in facts_of(finding):
        assert fit_quota(Demand.of(made, Quorum.of(made)), quota) == Fits()
