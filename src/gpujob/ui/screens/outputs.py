"""What a job has written, a folder at a time."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from gpujob import GpuJob, JobError, KeptFile, KubeError
from gpujob.sdk import collecting_warnings
from gpujob.sdk.insight import summary_of
from gpujob.ui.address import WebAddress, job_link, post_link
from gpujob.ui.rendering import render, render_error
from gpujob.ui.screens.jobs import natural
from gpujob.ui.site import OutputListing, Site

_ROWS = 200
_MOST_FILES = 20_000
_FRESH = timedelta(minutes=1)


@dataclass
class FolderRow:
    """A file, or a folder with the sums of all that is below it."""

    name: str
    is_folder: bool
    modified: datetime
    size: int = 0
    files: int = 0


async def files(site: Site, address: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    key, listing = (job.uid, address.get("phase"), address.get("at")), site.listing
    if not listing or listing.key != key or datetime.now(UTC) - listing.time > _FRESH:
        try:
            with collecting_warnings() as notes:
                kept = await site.client.outputs(job, limit=_MOST_FILES)
        except (JobError, KubeError) as error:  # Raised, it would start pod after pod.
            yield render_error(error)
            return
        found = [each for each in kept if isinstance(each, KeptFile)]
        listing = site.listing = OutputListing(key, datetime.now(UTC), found, notes)
    folder = address.get("path").strip("/")
    page = address.page(entries(listing.files, folder), _ROWS)
    tab = WebAddress.of(job_link(summary_of(job), "outputs", path=folder, at=address.get("at")))
    post = partial(post_link, job)
    yield render("files", post=post, address=tab, folder=folder, page=page, listing=listing)


def entries(kept: Iterable[KeptFile], folder: str) -> list[FolderRow]:
    """What is directly in the folder, with its folders first."""
    prefix, found = folder and f"{folder}/", dict[str, FolderRow]()
    for file in kept:
        if file.path.startswith(prefix):
            name, slash, _ = file.path.removeprefix(prefix).partition("/")
            entry = found.setdefault(name, FolderRow(name, bool(slash), file.modified))
            entry.modified = max(entry.modified, file.modified)
            entry.size, entry.files = entry.size + file.size, entry.files + 1
    return sorted(found.values(), key=lambda entry: (not entry.is_folder, natural(entry.name)))
