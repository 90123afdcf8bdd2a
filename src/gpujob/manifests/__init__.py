"""A job's pods, and the objects that go with them."""

from gpujob.manifests.blueprint import Blueprint

__all__ = ["Blueprint"]
