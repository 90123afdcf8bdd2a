"""Plugins wire a job's pods together for a framework. docs/plugins.md says how to write one."""

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.job import Job
from gpujob.plugins.base import Plugin

__all__ = ["Job", "Plugin", "PodDraft", "SideObject"]
