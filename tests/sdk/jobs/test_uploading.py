"""Who owns a snapshot's Secrets, whatever happens during a submission."""

import asyncio
import random
from collections import Counter

import pytest

import gpujob
from gpujob.kube import SECRETS
from tests.support.commands import eventually


@pytest.fixture
async def sdk(user):
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client:
        yield client


@pytest.fixture
def job(folder):
    root = folder({"noise": random.Random(0).randbytes(1_100_000)})
    return gpujob.job(["echo", "{n}"], code=root, suspend=True)


async def owners(sdk):
    """By what each Secret is: `anchor`, or a part's number."""
    found = (await sdk.kube.list(SECRETS, namespace=sdk.namespace)).items
    assert all(secret["immutable"] for secret in found)
    uids = {secret["metadata"]["uid"]: "anchor" for secret in found}
    return {
        (secret["metadata"]["name"].split("-")[3:] or ["anchor"])[0]: {
            uids.get(owner["uid"], owner["uid"]) for owner in secret["metadata"]["ownerReferences"]
        }
        for secret in found
    }


def whole(*jobs):
    return {"anchor": {job.uid for job in jobs}, "0": {"anchor"}, "1": {"anchor"}}


async def test_the_same_content_is_sent_once(sdk, job):
    requests = Counter()
    sdk.kube.observe(lambda sent: requests.update([(sent.verb, sent.resource)]))
    jobs = await sdk.submit_all(gpujob.sweep(job, {"n": range(12)}))
    jobs.append(await sdk.submit(job))
    assert (requests["create", "secrets"], requests["patch", "secrets"]) == (3, 2)
    assert await owners(sdk) == whole(*jobs)


async def test_submissions_at_once_share_one_copy(sdk, job):
    jobs = await asyncio.gather(*(sdk.submit(job) for _ in range(4)))
    assert await owners(sdk) == whole(*jobs)


@pytest.mark.parametrize("collected", ["before the job joins", "after the submission"])
async def test_a_collection_that_has_begun_cannot_take_a_new_jobs_code(
    sdk, job, monkeypatch, collected
):
    """The collector deletes by UID alone, some time after it saw the last owner go."""
    first = await sdk.submit(job)
    doomed = (await sdk.kube.list(SECRETS, namespace=sdk.namespace)).items
    patch = sdk.kube.patch

    async def collect():
        for metadata in (secret["metadata"] for secret in doomed):
            name, uid = metadata["name"], metadata["uid"]
            await asyncio.gather(sdk.kube.delete(SECRETS, name, uid=uid), return_exceptions=True)

    async def overtaken(*words, **options):
        monkeypatch.undo()
        if collected == "before the job joins":
            await sdk.delete(first)
            await collect()
        await patch(*words, **options)
        await sdk.delete(first)

    monkeypatch.setattr(sdk.kube, "patch", overtaken)
    second = await sdk.submit(job)
    await collect()
    assert await owners(sdk) == whole(second)


async def test_an_interrupted_upload_leaves_nothing(sdk, user, job):
    def interrupt(sent):
        if (sent.verb, sent.resource) == ("create", "secrets") and not submitting.cancelling():
            submitting.cancel()

    sdk.kube.observe(interrupt)
    submitting = asyncio.create_task(sdk.submit(job))
    with pytest.raises(asyncio.CancelledError):
        await submitting
    eventually(lambda: not user.kubectl("get", "gj,secrets", "-o=name").stdout)


async def test_the_jobs_of_an_interrupted_sweep_own_their_code(sdk, job):
    stored = []

    def interrupt(created):
        stored.append(created)
        if len(stored) == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await sdk.submit_all(gpujob.sweep(job, {"n": range(5)}), on_submit=interrupt)
    assert await owners(sdk) == whole(*stored)


async def test_a_quota_on_secrets_is_named_and_no_job_is_left(sdk, user, job):
    user.kubectl("create", "quota", "few", "--hard=secrets=1")
    user.kubectl("wait", "quota/few", "--for=jsonpath={.status.used.secrets}=0")
    with pytest.raises(gpujob.JobError, match="exceeded quota: few"):
        await sdk.submit(job)
    assert await sdk.list() == []
