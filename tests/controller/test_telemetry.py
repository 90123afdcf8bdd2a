"""How changes of status become counts, and how log lines are written."""

import json
import logging
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import Attempt, Failure, Phase, Status
from gpujob.controller.telemetry import configure_logging
from gpujob.controller.telemetry.job_metrics import JobCounters


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def job(uid="1", **fields):
    status = replace(Status(Phase.RUNNING, 0, 0, 0, 0, 0), **fields)
    return GpuJob(metadata=Metadata(uid=uid, creation_timestamp=at(0)), spec=Spec(), status=status)


def counted(name, *versions):
    """The series of one metric that a job's successive versions raise above zero."""
    registry = CollectorRegistry()
    counters = JobCounters(registry)
    for old, new in zip([None, *versions], versions, strict=False):
        counters.count("gpujob", old, new)
    samples = (sample for family in registry.collect() for sample in family.samples)
    return {
        "/".join(list(sample.labels.values())[1:]): sample.value
        for sample in samples
        if sample.name == name and sample.value
    }


def because(*reasons):
    return tuple(Failure(n, reason, at(n)) for n, reason in enumerate(reasons))


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (job(attempt=1, retry_count=1, failures=because("OOMKilled")), {"job/OOMKilled": 1}),
        (job(retry_count=1, failures=because("AnyWordAtAll")), {"job/Other": 1}),
        (job(attempt=1, disruption_count=1, failures=because("NodeLost")), {"cluster/NodeLost": 1}),
        (job(attempt=1), {"user/Requested": 1}),
        (job(failures=because("Error")), {}),
        (
            job(
                attempt=2, retry_count=1, disruption_count=1, failures=because("Error", "Preempted")
            ),
            {"job/Error": 1, "cluster/Preempted": 1},
        ),
    ],
)
def test_a_restart_is_counted_once_under_a_known_cause(after, expected):
    assert counted("gpujob_job_restarts_total", job(), after, after) == expected


def test_a_new_run_and_a_namesake_start_from_nothing():
    versions = [job(retry_count=2), job(attempt=1), job(retry_count=1), job("2", retry_count=1)]
    assert counted("gpujob_job_restarts_total", *versions) == {"job/Other": 4, "user/Requested": 1}


def test_gpu_time_is_counted_when_its_fate_is_known():
    first = {"startup": 5, "useful": 15, "repeated": 8}
    steps = [
        GpuSeconds(10, 0, undecided=10),
        GpuSeconds(30, 8, **first),
        GpuSeconds(70, 8, undecided=40, **first),
        GpuSeconds(100, 10, **first | {"useful": 83}, recovery=2),
    ]
    versions = [job(gpu_seconds=step) for step in steps]
    so_far = {"other/startup": 5, "useful/useful": 15, "lost/repeated": 8, "other/unknown": 2}
    assert counted("gpujob_gpu_seconds_total", *versions[:3]) == so_far
    at_last = so_far | {"useful/useful": 83, "lost/recovery": 2}
    assert counted("gpujob_gpu_seconds_total", *versions) == at_last


def test_a_wait_runs_from_creation_from_a_restart_or_from_a_resumption():
    ended = (Attempt(0, at(0), at(100), "PodFailed"),)
    versions = [
        job(running_time=at(7)),
        job(running_time=at(7), message="Nothing new"),
        job(attempt=1, attempts=ended, start_time=at(0), running_time=at(120)),
        job(attempt=2, attempts=ended, start_time=at(5000), running_time=at(5300)),
    ]
    assert counted("gpujob_job_wait_seconds_sum", *versions) == {"first": 7, "later": 320}


@pytest.fixture
def logger(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield logging.getLogger("gpujob.test")
    logging.getLogger("gpujob").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


@pytest.mark.parametrize("style", ["text", "json"])
@pytest.mark.parametrize(
    "quoted",
    [
        "Authorization: Bearer hunter2",
        "https://ann:hunter2@cluster.invalid",
        "eyJhbGciOi.hunter2.c2ln",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nhunter2, cut short",
    ],
)
def test_a_credential_that_an_error_quotes_is_masked(style, quoted, logger, capsys):
    configure_logging(style, "info")
    logger.error("It said %s", quoted, exc_info=ValueError(quoted))
    written = capsys.readouterr().err
    assert "hunter2" not in written
    assert written.count("[masked]") >= 1


def test_a_json_record_is_one_line(logger, capsys):
    configure_logging("json", "info")
    logger.debug("Too quiet")
    logger.warning("Two\n%s", "lines", extra={"key": "team/train"}, exc_info=ValueError("why"))
    [line] = capsys.readouterr().err.splitlines()
    record = json.loads(line)
    assert datetime.fromisoformat(record.pop("time")).tzinfo == UTC
    assert record == {
        "level": "warning",
        "logger": "gpujob.test",
        "message": "Two\nlines",
        "job": "team/train",
        "traceback": "ValueError: why",
    }
