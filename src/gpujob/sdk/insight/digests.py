"""What a live view has worked out from each version of an object, so that it does so once."""

from collections.abc import Iterable
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple

import msgspec

from gpujob.api.facts.history import Page
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.insight.reports.summaries import Summary, read_summary, summary_of
from gpujob.sdk.insight.reports.usage import Account, account_of, is_settled
from gpujob.sdk.jobs import history
from gpujob.sdk.jobs.reading import Scope, decode_job
from gpujob.sdk.live import RawObject, SharedInformer

_Version = tuple[str, str]  # A UID and a resource version.


class DeletedJob(NamedTuple):
    """A record of the history, cut down further. `page` has the whole."""

    summary: Summary
    account: Account
    page: Page


class Digests:
    """Caches the rows, accounts and records that were worked out from each version of an object.

    Each method forgets the versions that it is no longer given.
    """

    def __init__(self) -> None:
        self._summaries: dict[_Version, Summary] = {}
        self._rows: list[Summary] = []
        self._rows_version = ""  # Of the whole list, which many callers may ask for unchanged.
        self._accounts: dict[_Version, Account | GpuJob | None] = {}
        self._pages: dict[_Version, list[DeletedJob]] = {}

    def summaries(self, jobs: SharedInformer[RawObject]) -> list[Summary]:
        """Each job's row, by namespace and name."""
        if not jobs.is_synced or self._rows_version != jobs.watcher.resource_version:
            known = self._summaries
            versions = (((job.uid, job.resource_version), job) for job in jobs.records)
            self._summaries = {key: known.get(key) or read_summary(j.data) for key, j in versions}
            self._rows = sorted(self._summaries.values(), key=attrgetter("namespace", "name"))
            self._rows_version = jobs.watcher.resource_version
        return list(self._rows)

    def accounts(self, jobs: Iterable[RawObject]) -> tuple[list[Account], list[GpuJob]]:
        """The accounts of the jobs that hold no GPUs, and the other jobs, whose accounts grow."""
        known = self._accounts
        versions = (((job.uid, job.resource_version), job) for job in jobs)
        self._accounts = {key: known.get(key) or self._account(job) for key, job in versions}
        found = self._accounts.values()
        settled = [each for each in found if isinstance(each, Account)]
        return settled, [each for each in found if isinstance(each, GpuJob)]

    def deleted(self, pages: Iterable[Page], scope: Scope, existing: set[str]) -> list[DeletedJob]:
        """The latest record of each of the scope's jobs that no longer exists, newest first."""
        known = self._pages
        versions = (((p.uid, p.resource_version), p) for p in history.newest_first(pages, None))
        self._pages = {key: known.get(key) or _records(page) for key, page in versions}
        latest: dict[str, DeletedJob] = {}
        for records in self._pages.values():
            for record in records:
                latest.setdefault(record.summary.uid, record)
        matches = history.selecting(scope.labels or "")
        gone = (record for uid, record in latest.items() if uid not in existing)
        return [record for record in gone if matches(record.summary.labels)]

    def _account(self, raw: RawObject) -> Account | GpuJob | None:
        try:
            job = decode_job(raw.data)
        except msgspec.ValidationError:
            return None
        if not is_settled(job):
            return job
        account = account_of(job, [], datetime.now(UTC))
        if row := self._summaries.get((raw.uid, raw.resource_version)):  # One copy of each text.
            return account._replace(
                namespace=row.namespace, name=row.name, user=row.user, labels=row.labels
            )
        return account


def _records(page: Page) -> list[DeletedJob]:
    now, records = datetime.now(UTC), history.records_in(page, Scope(None), set())
    return [DeletedJob(summary_of(job), account_of(job, [], now), page) for job in records]
