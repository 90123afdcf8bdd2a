"""A rank's log and curve are whole, and have nothing twice, after its pod has been lost."""

from types import SimpleNamespace

import pytest

from gpujob.api.facts.kept_logs import KeptLog
from gpujob.inpod.launch import LOG_IS_KEPT
from gpujob.sdk.insight.progress.earlier import from_kept_ends
from gpujob.sdk.logs import kept, whole
from gpujob.sdk.logs.lines import Selection, Source
from gpujob.sdk.logs.pods import ContainerState, LoggingContainer, LoggingPod
from tests.sdk.insight.scenes import ago, job
from tests.support.specs import short

JOB = job(short(2, outputs={"claim": "disk"}), "Running", attempt=2)


def served(*texts):
    return "".join(f"2030-01-01T11:00:0{n}.000000Z {t}\n" for n, t in enumerate(texts)).encode()


@pytest.mark.parametrize(
    ("has_moved", "attempt", "is_needed"),
    [(False, None, False), (True, None, True), (True, 2, False)],
)
async def test_the_claim_has_what_a_rank_printed_before_a_spare_took_it_over(
    has_moved, attempt, is_needed
):
    async def logs(*_, **__):
        yield served(LOG_IS_KEPT)

    source = Source("train", "pod", "worker", 0, 0, 2)
    main = LoggingContainer("worker", source, ContainerState(0, False))
    pod = LoggingPod(
        "default", "pod", "uid", "1", (), ago(hours=1), (main,), True, has_moved=has_moved
    )
    wanted = Selection(ranks=[0], attempt=attempt)
    assert await whole.is_needed(SimpleNamespace(logs=logs), JOB, [pod], wanted) is is_needed


async def test_the_saved_ends_of_one_pods_log_give_each_step_once(monkeypatch):
    lines = [f"step {step} loss={step}" for step in (1, 2, 3, 4)]

    async def read(*_):
        ends = served(*lines[:2]), served(*lines)
        return [
            KeptLog("pod", "uid", "worker", 0, 0, n, "", True, True, end)
            for n, end in enumerate(ends)
        ]

    monkeypatch.setattr(kept, "read", read)
    earlier = await from_kept_ends(None, JOB, 0, "another-uid", 100)
    assert [point.value for point in earlier.tracker.curves()["loss"]] == [1, 2, 3, 4]
