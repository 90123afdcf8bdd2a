"""A long list of jobs, whose start can be shown while the rest is still to come."""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from typing import TypeVar

import msgspec

from gpujob.kube import Client
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import GPUJOBS, Scope, needing_the_crd, read_job

T = TypeVar("T")

FIRST_PART = 500


class _Metadata(msgspec.Struct):
    uid: str


class _Identified(msgspec.Struct):
    metadata: _Metadata


_identify = msgspec.json.Decoder(_Identified).decode


async def in_parts(
    client: Client,
    scope: Scope,
    read: Callable[[msgspec.Raw], T],
    *,
    phases: Collection[str] = (),
    first: int | None = None,
) -> AsyncGenerator[list[T]]:
    """The first so many jobs, and then all the others. A part may be empty.

    The second part has a list of its own: a consumer may wait on a pager for longer than the
    server keeps a list's place.
    """
    first = first or FIRST_PART
    seen: set[str] = set()
    for size in first, FIRST_PART:
        part: list[T] = []
        is_first = not seen
        pages = client.pages(
            GPUJOBS,
            namespace=scope.namespace,
            label_selector=scope.labels,
            page_size=size,
            into=msgspec.Raw,
        )
        with needing_the_crd():
            async with aclosing(pages):
                async for page in pages:
                    for item in page.items:
                        if (uid := _identify(item).metadata.uid) not in seen:
                            seen.add(uid)
                            if not phases or outcome.listed_as(read_job(item)) in phases:
                                part.append(read(item))
                    if is_first and len(seen) >= first:
                        break
        yield part
        if len(seen) < first:
            return
