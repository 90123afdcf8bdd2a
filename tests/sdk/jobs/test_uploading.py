"""Who owns a snapshot's Secrets, whatever happens during a submission."""

import asyncio
import hashlib
import random
from collections import Counter
from contextlib import aclosing
from pathlib import Path

import msgspec
import pytest
import yaml

import gpujob
from gpujob.kube import SECRETS, Forbidden
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.jobs.reading import GPUJOBS
from gpujob.sdk.jobs.upload_secrets import SECRET_TYPE, uploads_of
from tests.support.commands import eventually
from tests.support.specs import job_document


@pytest.fixture
async def sdk(user):
    async with gpujob.AsyncClient(kubeconfig=user.kubeconfig) as client:
        yield client


@pytest.fixture
def job(folder):
    root = folder({"noise": random.Random(0).randbytes(1_100_000)})
    return gpujob.job(["echo", "{n}"], code=root, suspend=True)


async def owners(sdk):
    """By what each Secret is: `root`, or a part's number."""
    found = (await sdk.kube.list(SECRETS, namespace=sdk.namespace)).items
    assert all(secret["immutable"] for secret in found)
    uids = {secret["metadata"]["uid"]: "root" for secret in found}
    return {
        (secret["metadata"]["name"].split("-")[3:] or ["root"])[0]: {
            uids.get(owner["uid"], owner["uid"]) for owner in secret["metadata"]["ownerReferences"]
        }
        for secret in found
    }


def whole(*jobs):
    return {"root": {job.uid for job in jobs}, "0": {"root"}, "1": {"root"}}


async def test_the_same_content_is_sent_once(sdk, job):
    requests = Counter()
    sdk.kube.observe(lambda sent: requests.update([(sent.verb, sent.resource)]))
    jobs = await sdk.submit_all(gpujob.sweep(job, {"n": range(40)}))
    jobs.append(await sdk.submit(job))
    assert (requests["create", "secrets"], requests["patch", "secrets"]) == (3, 21)
    assert requests["get", "secrets"] == 22 + 2 * 2  # The parts are read once for each submission.
    assert await owners(sdk) == whole(*jobs)


async def test_no_request_is_too_large_for_nginx(sdk, job, monkeypatch):
    sizes, create = [], sdk.kube.create

    def measuring(kind, body, **options):
        sizes.append(len(msgspec.json.encode(body)))
        return create(kind, body, **options)

    monkeypatch.setattr(sdk.kube, "create", measuring)
    await sdk.submit(job)
    assert 900_000 < max(sizes) < 1_000_000


def test_the_parts_of_an_earlier_release_are_not_taken_for_ours(job):
    """It named them after the archive alone, and cut that after 1 MiB."""
    archive = gpujob.snapshot_of(job).archive
    assert not hashlib.sha256(archive).hexdigest().startswith(job.spec.code.digest)


async def test_the_upload_that_would_pass_the_total_is_refused(sdk, job, folder):
    for name, size in (("large", 200 << 20), ("small", (56 << 20) - job.spec.code.size)):
        spec = {"image": "a", "gpus": 0, "suspend": True}
        spec["code"] = {"digest": name.encode().hex(), "parts": 1, "size": size}
        await sdk.kube.create(GPUJOBS, job_document(spec, name))
    fitting = [await sdk.submit(job), await sdk.submit(job)]  # The second adds nothing.
    await sdk.terminate("small")
    await sdk.wait("small", until="Terminated")
    another = gpujob.job(["true"], code=folder({"a": "b"}), suspend=True)
    named = r"(?s)limit of 256.0 MiB.* small \(finished\)\n +200.0 MiB  large \(not finished\)"
    with pytest.raises(gpujob.JobError, match=named):
        await sdk.submit(another)
    assert (len(await sdk.list()), await owners(sdk)) == (4, whole(*fitting))
    await sdk.delete("small")
    await sdk.submit(another)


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
        patched = await patch(*words, **options)
        await sdk.delete(first)
        return patched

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


async def test_a_quota_that_the_dry_runs_miss_leaves_none_of_the_jobs(sdk, user, job):
    user.kubectl("create", "quota", "few", "--hard=secrets=4")
    user.kubectl("wait", "quota/few", "--for=jsonpath={.status.used.secrets}=0")
    jobs = [gpujob.job(like=job, secret_env={"A": value}) for value in "ab"]
    with pytest.raises(gpujob.JobError, match="quota"), pytest.warns(match="deleted .* again"):
        await sdk.submit_all(jobs)
    assert await sdk.list() == []


async def test_a_job_whose_creation_is_interrupted_is_not_left_without_its_code(
    sdk, job, monkeypatch
):
    create = sdk.kube.create

    async def interrupted(*words, **options):
        created = await create(*words, **options)
        submitting.cancel()
        await asyncio.sleep(0)
        return created

    monkeypatch.setattr(sdk.kube, "create", interrupted)
    submitting = asyncio.create_task(sdk.submit(job))
    with pytest.raises(asyncio.CancelledError):
        await submitting
    assert await sdk.list() == []


@pytest.fixture
def version(folder):
    """A job with code and a token of its own for each number."""

    def define(number, name="j", command=("true",), **more):
        root = folder({"a": str(number)})
        return gpujob.job(command, name=name, code=root, secret_env={"T": str(number)}, **more)

    return define


async def finished(sdk, *jobs):
    return await sdk.wait(await sdk.submit_all(jobs, replace=True))


def assert_stored_is_what_is_used(user, *jobs):
    uploads = [upload for job in jobs for upload in uploads_of(job, Staged())]
    used = {f"secret/{name}" for upload in uploads for name in (upload.name, *upload.parts)}
    listing = "get", "secrets", "-o=name", f"--field-selector=type={SECRET_TYPE}"
    eventually(lambda: set(user.kubectl(*listing).stdout.split()) == used)


async def test_replacing_keeps_only_what_a_job_uses(sdk, user, version, monkeypatch):
    [first] = await finished(sdk, version(0))
    sibling = await sdk.rerun(first, name="sibling")
    [second] = await finished(sdk, version(1))
    # A copy that owns nothing, as one that kubectl made.
    copy = {"apiVersion": second.api_version, "kind": second.kind, "metadata": {"name": "copy"}}
    await sdk.kube.create(GPUJOBS, copy | {"spec": second.spec})
    await finished(sdk, version(2))
    listing = sdk.kube.list

    async def without_the_right_to_list_secrets(kind, **options):
        if kind is SECRETS:
            raise Forbidden("no", 403, "Forbidden")
        return await listing(kind, **options)

    monkeypatch.setattr(sdk.kube, "list", without_the_right_to_list_secrets)
    last = await sdk.submit(version(3), replace=True)
    assert_stored_is_what_is_used(user, sibling, second, last)
    await sdk.delete(sibling)
    await sdk.delete("copy")
    assert_stored_is_what_is_used(user, last)


async def test_replacing_clears_what_an_edit_by_kubectl_left(sdk, user, version):
    await finished(sdk, version(0))
    user.kubectl("patch", "gj/j", "--type=merge", '-p={"spec":{"run":1,"code":null,"env":null}}')
    await sdk.wait("j")
    assert_stored_is_what_is_used(user, await sdk.submit(version(1), replace=True))


async def test_an_update_leaves_the_old_code_to_the_pods_that_still_run(sdk, user, version):
    slow_to_stop = ["sh", "-c", "trap '' TERM; echo up; sleep 600"]
    old = await sdk.submit(version(0, command=slow_to_stop))
    async with aclosing(sdk.logs(old, follow=True)) as lines:
        await anext(lines)
    spec = version(1).spec
    with pytest.warns(match="restarts its 1 running pod"):
        new = await sdk.update(old, lambda s: s.update(run=1, code=spec.code, env=spec.env))
    root = await sdk.kube.get(SECRETS, old.spec.code.secret)
    assert [owner["kind"] for owner in root["metadata"]["ownerReferences"]] == ["Pod"]
    assert_stored_is_what_is_used(user, old, new)
    user.kubectl("delete", "pod/j", "--grace-period=1", "--wait=false")
    assert_stored_is_what_is_used(user, new)
    await sdk.update(new, lambda s: s.update(suspend=True))
    user.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")


async def test_jobs_are_replaced_all_or_none(sdk, user, version):
    olds = await finished(sdk, version(0, "a"), version(0, "b"))
    with pytest.raises(gpujob.ActionRefused, match="cannot replace b"):
        await sdk.submit_all([version(1, "a"), version(1, "b", volume="v:/v")], replace=True)
    with pytest.raises(gpujob.JobError, match="two of the jobs are named a"):
        await sdk.submit_all([version(1, "a"), version(2, "a")], replace=True)
    count = len((await sdk.kube.list(SECRETS, namespace=sdk.namespace)).items)
    user.kubectl("create", "quota", "few", f"--hard=secrets={count + 4}")
    user.kubectl("wait", "quota/few", "--for=jsonpath={.status.used.secrets}")
    with pytest.raises(gpujob.JobError, match="exceeded quota: few"):
        await sdk.submit_all([version(1, "a"), version(2, "b")], replace=True)
    assert [job.spec for job in await sdk.list()] == [job.spec for job in olds]
    assert_stored_is_what_is_used(user, *olds)
    rehearsed = await sdk.submit(version(1, "a"), replace=True, dry_run=True)
    assert (rehearsed.spec.run, (await sdk.get("a")).spec.run) == (1, 0)


@pytest.mark.parametrize(
    ("verb", "resource", "run"), [("create", "secrets", 0), ("patch", "gpujobs", 1)]
)
async def test_an_interrupted_replacement_keeps_the_old_run_or_the_new(
    sdk, user, version, verb, resource, run
):
    await finished(sdk, version(0))
    seen = Counter()

    def interrupt(sent):
        seen[sent.verb, sent.resource] += 1
        if (sent.verb, sent.resource, seen[verb, resource]) == (verb, resource, 2):
            replacing.cancel()

    sdk.kube.observe(interrupt)
    replacing = asyncio.create_task(sdk.submit(version(1), replace=True))
    with pytest.raises(asyncio.CancelledError):
        await replacing
    job = await sdk.get("j")
    assert job.spec.run == run
    assert_stored_is_what_is_used(user, job)


async def test_a_function_runs_from_its_secret_and_a_released_one_from_its_job(sdk):
    def work(size):
        return size, "a-token"

    new = await sdk.submit(gpujob.job(work, args={"size": (1, 2)}))
    released = yaml.safe_load((Path(__file__).parent / "released_function.yaml").read_text())
    old = await sdk.submit(released)
    swept = await sdk.submit_all(gpujob.sweep(gpujob.job(like=old), {"lr": [0.5]}))
    jobs = new, await sdk.rerun(new), old, await sdk.rerun(old), *swept
    results = [await sdk.result(job) for job in jobs]
    assert results == [((1, 2), "a-token")] * 2 + [["{lr}", 3]] * 2 + [[0.5, 3]]
