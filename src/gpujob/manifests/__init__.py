"""A job's pods, and the objects that go with them."""

from gpujob.manifests.job_manifests import JobManifests

__all__ = ["JobManifests"]
