"""The public functions that read jobs from files, and that write jobs and their objects out."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpujob import files
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.metadata import with_example_name
from gpujob.files import LoadedJob, read_as_converted, read_jobs
from gpujob.gang import BACKENDS
from gpujob.manifests import JobManifests
from gpujob.sdk.arguments import checked
from gpujob.sdk.define.build import warn_once
from gpujob.sdk.jobs.runtimes import cluster_lookup

project_settings = checked(files.project_settings)


@checked
def load(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[GpuJob]:
    """Read the jobs in files and folders, as GpuJobs. Raises `FileError`.

    The keywords name the cluster to ask for a TrainJob's runtime, if the files lack it.
    """
    loaded = read_jobs(sources, cluster_lookup(kubeconfig, context, namespace))
    for entry in loaded:
        warn_once(entry.job, entry.warnings)
    return [entry.job for entry in loaded]


@checked
def validate(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[LoadedJob]:
    """As `load`, but each `job` comes with its `warnings` as a list, and none is issued."""
    return read_jobs(sources, cluster_lookup(kubeconfig, context, namespace))


@checked
def convert_files(
    *sources: str | os.PathLike[str],
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> list[Object]:
    """As `load`, but dicts with only the fields that were written. Other objects pass through."""
    documents, loaded = read_as_converted(sources, cluster_lookup(kubeconfig, context, namespace))
    for entry in loaded:
        warn_once(entry.job, entry.warnings)
    return documents


@checked
def render(job: GpuJob, *, gang: str = "none", namespace: str | None = None) -> Iterator[Object]:
    """Every object that the job would produce, in its own namespace or else in `namespace`."""
    if gang not in (gangs := ("auto", *BACKENDS)):
        raise ValueError(f"gang is {gang!r}, which is not one of {', '.join(gangs)}")
    job = with_example_name(job)
    metadata = replace(job.metadata, namespace=job.namespace or namespace or "")
    return iter(JobManifests(replace(job, metadata=metadata)).render(gang))


@checked
def to_yaml(document: GpuJob | Mapping[str, object]) -> str:
    """Write a job or any other object, as kubectl would read it."""
    if isinstance(document, GpuJob):
        return files.to_yaml(msgspec.json.decode(msgspec.json.encode(document)))
    return files.to_yaml(dict(document))
