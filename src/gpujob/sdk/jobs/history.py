"""Reads the records of deleted jobs, which the controller keeps. See `api.facts.history`."""

import re
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import datetime

import msgspec

from gpujob.api.facts import history
from gpujob.api.facts.history import Page
from gpujob.api.facts.milestones import has_ended
from gpujob.api.facts.outputs import claim_of
from gpujob.api.types.resource import GpuJob
from gpujob.kube import CONFIG_MAPS, Client, Forbidden, NotFound
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.errors import JobError, JobNotFound
from gpujob.sdk.jobs.reading import GPUJOBS, Scope, Target, as_job, read_document, read_documents
from gpujob.sdk.warn import warn

_TERM = re.compile(r"(?:[^,(]|\([^)]*\))+")  # A comma between brackets ends no term.
_PARTS = re.compile(r"\s*(!?)\s*([\w./-]+)\s*(==?|!=|<|>|in\b|notin\b)?\s*\(?(.*?)\)?\s*")


async def deleted_jobs(
    client: Client, scope: Scope, existing: Collection[str], since: datetime | None = None
) -> AsyncGenerator[list[GpuJob]]:
    """The records of the scope's deleted jobs, newest first and a page at a time.

    `existing` has the UIDs of the scope's jobs. It warns if records after `since` were dropped.
    """
    listing = await client.list(
        CONFIG_MAPS, namespace=scope.namespace, label_selector=history.LABEL, into=ObjectMetadata
    )
    pages, seen = history.oldest_first(map(msgspec.json.encode, listing.items)), set(existing)
    if pages and scope.labels:  # A job may have left the scope since its record was made.
        jobs = await client.list(GPUJOBS, namespace=scope.namespace, into=ObjectMetadata)
        seen.update(job.metadata["uid"] for job in jobs.items)
    for listed in newest_first(pages, since):
        with suppress(NotFound):
            data = await client.get(
                CONFIG_MAPS, listed.name, namespace=listed.namespace, into=msgspec.Raw
            )
            yield records_in(Page.read(data), scope, seen)
    warn_of_dropped(pages, since)


async def job_or_record(client: Client, target: Target) -> GpuJob:
    """The job, or once it is deleted the record of the latest job of that name."""
    try:
        return as_job(await read_document(client, target))
    except JobNotFound:
        with suppress(Forbidden):
            async with aclosing(deleted_jobs(client, Scope(target.namespace), ())) as parts:
                async for part in parts:
                    for record in part:
                        if target.means(record):
                            return record
        raise


async def job_with_logs(client: Client, target: Target) -> GpuJob:
    """The job, or the record of a deleted one whose logs were kept."""
    found = await job_or_record(client, target)
    if history.is_record(found) and not claim_of(found):
        raise target.missing()
    return found


async def jobs_with_logs(client: Client, targets: Sequence[Target]) -> list[GpuJob]:
    """As `job_with_logs` for each target, with few requests as long as all of the jobs exist."""
    try:
        return [*map(as_job, await read_documents(client, targets))]
    except JobNotFound:
        return [await job_with_logs(client, target) for target in targets]


def newest_first(pages: Iterable[Page], since: datetime | None) -> list[Page]:
    """The pages that reach past `since`, by namespace, and in each the newest first."""
    wanted = (page for page in pages if not since or page.index.until >= since)
    return sorted(wanted, key=lambda page: (page.namespace, -page.index.number))


def records_in(page: Page, scope: Scope, seen: set[str]) -> list[GpuJob]:
    """The page's endings that match the scope, newest first. It skips and adds to the UIDs `seen`.

    A job that was resumed or replaced has ended more than once, and its latest record covers all.
    """
    matches, found = selecting(scope.labels or ""), []
    for record in filter(None, map(history.read_record, reversed(page.lines()))):
        if record.uid not in seen and has_ended(record):
            seen.add(record.uid)
            found += [record] if matches(record.metadata.labels) else []
    return found


def warn_of_dropped(pages: Iterable[Page], since: datetime | None) -> None:
    latest = {page.namespace: page for page in reversed(newest_first(pages, None))}
    for namespace, page in latest.items():
        if (dropped := page.index.dropped) and not (since and since > dropped.until):
            warn(
                f"the history of {namespace} is full, and has dropped its {dropped.records:,} "
                f"oldest records, up to {dropped.until:%Y-%m-%d %H:%M} UTC"
            )


def selecting(selector: str) -> Callable[[Mapping[str, str]], bool]:
    """A test of labels by a selector, which the API server has accepted already."""
    terms = [_term(text) for text in _TERM.findall(selector) if text.strip()]
    return lambda labels: all(term(labels) for term in terms)


def _term(text: str) -> Callable[[Mapping[str, str]], bool]:
    if not (parts := _PARTS.fullmatch(text)):
        raise JobError(f"cannot search the history for the labels {text}")
    negated, key, operator, rest = parts.groups()
    values = {value.strip() for value in rest.split(",")}
    match operator:
        case None:
            return lambda labels: (key in labels) != bool(negated)
        case "!=" | "notin":
            return lambda labels: labels.get(key) not in values
        case "<" | ">":
            sign = 1 if operator == ">" else -1
            return lambda labels: (
                labels.get(key, "").isdecimal() and sign * (int(labels[key]) - int(rest)) > 0
            )
    return lambda labels: labels.get(key) in values
