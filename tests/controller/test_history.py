"""The history and the messages, with a webhook of the test's own."""

import pytest

import gpujob
from gpujob.api.facts import history
from gpujob.kube import CONFIG_MAPS
from tests.support.specs import short
from tests.support.stage import GPUJOBS, eventually


@pytest.fixture
async def sdk(stage, control_plane):
    options = {"kubeconfig": control_plane.kubeconfig, "namespace": stage.namespace}
    async with gpujob.AsyncClient(**options) as client:
        yield client


async def start(stage, name, **metadata_and_spec):
    metadata = {k: metadata_and_spec.pop(k, {}) for k in ("labels", "annotations")}
    await stage.submit(short(1) | {"gpus": 2} | metadata_and_spec, name, **metadata)
    await stage.status(name, phase="Pending")
    await stage.run_pods(name)
    await stage.status(name, phase="Running")


async def until_gone(stage, name):
    async def gone():
        return name not in await stage.all(GPUJOBS)

    await eventually(gone)


def history_writes(stage):
    return [r for verb in ("create", "patch") for r in stage.proxy.requests(verb, "configmaps")]


async def test_deleted_and_expired_jobs_keep_their_outcome_and_cost_for_one_write_each(stage, sdk):
    user = {"gpucloud.dev/user": "ada", "gpucloud.dev/parameters": '{"lr":"0.1"}'}
    await start(stage, "failed", labels={"team": "a"}, annotations=user)
    await start(stage, "expired", ttlSecondsAfterFinished=0)
    await start(stage, "cut-short", labels={"team": "b"})
    await stage.exit("failed", 3, "ValueError: bad shape")
    await stage.exit("expired", 0)
    await stage.status("failed", phase="Failed")
    await stage.advance(3600)
    await stage.restart_controller()  # It finds the failed job, which has its record already.
    assert [row.deleted for row in await sdk.summaries(names=["failed"], history=True)] == [False]
    for name in ("failed", "cut-short"):
        await stage.delete(GPUJOBS, name)
    await until_gone(stage, "expired")
    await stage.quiet()

    assert 1 <= len(history_writes(stage)) <= 3
    assert not await sdk.list()
    rows = {row.name: row for row in await sdk.summaries(history=True)}
    assert {name: (row.phase, row.reason, row.deleted) for name, row in rows.items()} == {
        "failed": ("Failed", "PodFailed", True),
        "expired": ("Succeeded", "PodsSucceeded", True),
        "cut-short": ("Terminated", "Deleted", True),
    }
    assert (rows["failed"].user, rows["failed"].parameters) == ("ada", {"lr": "0.1"})
    assert rows["cut-short"].seconds_run == pytest.approx(3600, abs=60)
    for choice in {"user": "ada"}, {"selector": "team in (a,c)"}, {"phase": ["failed"]}:
        assert [job.name for job in await sdk.list(history=True, **choice)] == ["failed"]
    usage = await sdk.usage("team=b")
    assert usage.total.total == pytest.approx(2 * 3600, abs=120)
    async with sdk.live("team=b") as view:
        assert await view.usage() == usage
    with pytest.raises(gpujob.JobNotFound):
        await sdk.list(names=["never"], history=True)


async def test_a_full_history_drops_its_oldest_page_and_says_so(stage, sdk, monkeypatch):
    monkeypatch.setattr(history, "MOST_PAGES", 2)
    monkeypatch.setattr("gpujob.controller.history.PAGE_RECORDS", 2)
    for number in range(7):
        await stage.submit(short(1) | {"suspend": True}, f"job-{number}")
        await stage.advance(2)
        await stage.delete(GPUJOBS, f"job-{number}")
    await stage.quiet()
    assert len(await stage.all(CONFIG_MAPS)) == 2
    with pytest.warns(UserWarning, match="dropped its 4 oldest records"):
        assert [job.name for job in await sdk.list(history=True)] == ["job-6", "job-5", "job-4"]


async def test_an_ending_is_told_though_its_job_and_its_controller_are_gone(stage, webhook):
    await stage.restart_controller(destinations=webhook.folder)
    webhook.is_up = False
    await start(stage, "unheard", notify="dead", ttlSecondsAfterFinished=0)
    await start(stage, "train", notify="team", ttlSecondsAfterFinished=0)
    await stage.exit("unheard", 0)
    await stage.exit("train", 3)
    for name in ("unheard", "train"):
        await until_gone(stage, name)
    await stage.stop_controller()
    assert webhook.refused

    webhook.is_up = True
    await stage.start_controller(destinations=webhook.folder)
    message = (await webhook.messages(1))["train"]
    assert (message["event"], message["phase"]) == ("Ended", "Failed")
    assert "exit code 3" in message["firstCause"]
    await stage.quiet()
    await stage.restart_controller(destinations=webhook.folder)
    await start(stage, "next", notify="team")
    await stage.delete(GPUJOBS, "next")
    while "next" not in await webhook.messages(1):
        await webhook.messages(len(webhook.got) + 1)
    # A controller that stops before it has noted a delivery repeats it, under the same id.
    ids = {(message["job"], message["id"]) for message in webhook.got}
    assert sorted(job for job, _ in ids) == ["next", "train"]


async def test_a_refused_history_holds_up_neither_a_message_nor_a_deletion(stage, webhook):
    await stage.restart_controller(destinations=webhook.folder)
    stage.proxy.fail("create", "configmaps", status=403, times=1000)
    await start(stage, "job", notify="team", ttlSecondsAfterFinished=0)
    await stage.exit("job", 0)
    await until_gone(stage, "job")
    await webhook.messages(1)
    assert [message["phase"] for message in webhook.got] == ["Succeeded"]


async def test_a_name_that_is_not_listed_gets_a_warning_and_its_job_runs(stage, sdk, webhook):
    await stage.restart_controller(destinations=webhook.folder)
    with pytest.warns(UserWarning, match="no destination tema, only dead, team"):
        await sdk.submit(gpujob.job(["true"], name="job", image="x", notify="tema"))
    await stage.pods(1)
    await stage.edit(notify="team")
    await stage.status(where=lambda s: "CanNotify" not in str(s.get("conditions")))
