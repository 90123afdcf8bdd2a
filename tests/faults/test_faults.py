"""A short version of the fault trial."""

import pytest

from tests.faults.trial import trial

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def test_every_job_ends_as_expected_under_every_kind_of_fault(tmp_path):
    report = await trial(tmp_path, jobs=45, faults=40, seed=1)
    assert report.breaches == []
    assert len(report.faults) == 15
    assert report.killed_in_mid_restart
    assert report.took_a_spare
    assert report.shrank
    for log in tmp_path.glob("controller-*.log"):
        assert not log.read_text().partition("Traceback")[2]


async def test_the_trial_catches_a_controller_that_lets_attempts_overlap(tmp_path):
    report = await trial(tmp_path, jobs=200, faults=40, seed=1, mutation="overlap_attempts")
    assert any("overlaps another" in breach for breach in report.breaches)
