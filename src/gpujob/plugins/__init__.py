"""Plugins wire a job's pods together for a framework. docs/extending.md says how to write one."""

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.job import Job
from gpujob.plugins.base import Plugin
from gpujob.plugins.edits import set_env
from gpujob.plugins.options import Options

__all__ = ["Job", "Options", "Plugin", "PodDraft", "SideObject", "set_env"]
