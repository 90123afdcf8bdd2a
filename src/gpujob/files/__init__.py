"""Manifests as people write them. docs/files.md says what is read, and how."""

from gpujob.files.env_file import read_env_file
from gpujob.files.errors import FileError
from gpujob.files.project import Settings, project_settings
from gpujob.files.reading import LoadedJob, Lookup, read_as_converted, read_jobs, read_mapping
from gpujob.files.writing import to_yaml

__all__ = [
    "FileError",
    "LoadedJob",
    "Lookup",
    "Settings",
    "project_settings",
    "read_as_converted",
    "read_env_file",
    "read_jobs",
    "read_mapping",
    "to_yaml",
]
