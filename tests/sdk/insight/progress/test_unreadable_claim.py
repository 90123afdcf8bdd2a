"""A curve whose claim could not be read says so for as long as that lasts."""

from gpujob.sdk import collecting_warnings
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight.progress import collect
from gpujob.sdk.logs import whole
from tests.sdk.insight.scenes import job
from tests.support.specs import short


async def test_the_warning_stays_and_the_claim_is_tried_again_after_a_pause(monkeypatch):
    stored, reader, tries = job(short(1), "Running"), collect.ProgressReader(None), []

    async def is_needed(*_):
        tries.append(1)
        if len(tries) == 1:
            raise JobError("no pod could start")
        return False

    async def read():
        with collecting_warnings() as notes:
            [progress] = await reader.read([stored], {stored.uid: []}, None, None)
        return progress.read_failed, len(notes), len(tries)

    monkeypatch.setattr(whole, "is_needed", is_needed)
    assert [await read(), await read()] == [(True, 1, 1)] * 2
    later = collect.time.monotonic() + 60
    with monkeypatch.context() as patch:
        patch.setattr(collect.time, "monotonic", lambda: later)
        assert await read() == (False, 0, 2)
