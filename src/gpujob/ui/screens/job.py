"""One job: the frame with its actions and tabs, and the parts of its overview."""

from collections.abc import AsyncGenerator
from functools import partial

import gpujob
from gpujob import GpuJob, JobNotFound
from gpujob.sdk import failure_lines, folder_of, has_run, possible_actions
from gpujob.sdk.insight import summary_of
from gpujob.ui.address import WebAddress, part_link, post_link
from gpujob.ui.rendering import render
from gpujob.ui.screens import logs
from gpujob.ui.screens.charts import chart
from gpujob.ui.screens.jobs import sweep_of
from gpujob.ui.site import Site

TABS = {
    "": "Overview",
    "logs": "Logs",
    "stacks": "Stacks",
    "profile": "Profile",
    "outputs": "Outputs",
    "manifest": "Manifest",
}

_POINTS = 2000
_CHARTS_AT_FIRST = 4
# How often these two panels are worked out again. They ask the cluster, and read logs.
_WHY_SECONDS = 15
_TIME_SECONDS = 10


async def screen(
    site: Site, address: WebAddress, namespace: str, name: str, tab: str
) -> AsyncGenerator[str]:
    has_existed = False
    async for _ in site.ticks(1):
        try:
            job = await site.job(namespace, name, address.get("uid"))
        except JobNotFound:
            yield render("no_job", site=site, namespace=namespace, name=name, was=has_existed)
            continue
        has_existed, row = True, summary_of(job)
        yield render(
            f"job_{tab or 'overview'}",
            site=site,
            address=address,
            tabs=TABS,
            tab=tab,
            job=job,
            row=row,
            sweep=sweep_of(row),
            actions=possible_actions(job),
            description=None if tab else await site.view.describe(job, read_log=False),
            manifest=gpujob.to_yaml(job) if tab == "manifest" else "",
            keeps_outputs=bool(folder_of(job)),
            log_choice=logs.with_defaults(job, address),
            has_run=has_run(job),
            failure_lines=failure_lines,
            part=partial(part_link, job),
            post=partial(post_link, job),
        )


async def why(site: Site, _: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    """The panel of `why`. It reads no stacks, or an open tab would keep an idle job on its GPUs."""
    async for version in site.versions(job, _WHY_SECONDS):
        explanation = await site.view.why(version, read_stacks=False)
        yield render("why", site=site, row=summary_of(job), explanation=explanation)


async def gpu_time(site: Site, _: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    async for version in site.versions(job, _TIME_SECONDS):
        yield render("gpu_time", time=(await site.view.describe(version)).gpu_time)


async def curves(site: Site, address: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    row, by_time, shown = summary_of(job), address.get("x") == "time", None
    async for _ in site.ticks(0.5, curves=True):
        if (reading := site.curves.whole(row, _POINTS)) is shown and shown:
            continue
        shown, progress = reading, reading and reading.progress
        metrics = [*progress.metrics] if progress else []
        drawn = metrics if address.get("all") else metrics[:_CHARTS_AT_FIRST]
        charts = {metric: chart(metric, [progress], by_time=by_time) for metric in drawn}
        yield render("curves", reading=reading, charts=charts, hidden=metrics[len(drawn) :])
