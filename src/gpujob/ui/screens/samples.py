"""Stacks and profiles. Each runs a program in every pod, and so is taken once and on demand."""

from collections.abc import AsyncGenerator

from gpujob import GpuJob, JobError, KubeError
from gpujob.sdk import Job
from gpujob.sdk.insight import summarize_profile, summarize_stacks
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import render, render_error
from gpujob.ui.screens.ranks import nodes_of
from gpujob.ui.site import Site


async def stacks(site: Site, _: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    try:
        found = await site.client.stacks(job)
    except (JobError, KubeError) as error:  # Raised, it would be tried again.
        yield render_error(error)
        return
    tasks, pod_name = (await site.view.describe(job, read_log=False)).ranks, Job(job).pod_name
    nodes = {pod_name(t.task, index): node for t in tasks for index, node in nodes_of(t).items()}
    yield render("stacks", stacks=found, summary=summarize_stacks(found), nodes=nodes)


async def profile(site: Site, address: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    try:
        found = await site.client.profile(job, seconds=address.number("seconds", 5))
    except (JobError, KubeError) as error:
        yield render_error(error)
        return
    yield render("profile", profile=found, summary=summarize_profile(found))
