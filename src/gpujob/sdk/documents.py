"""The functions on files that `gpujob` exports, with their arguments checked."""

from collections.abc import Mapping

import msgspec

from gpujob import files
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.arguments import checked

project_settings = checked(files.project_settings)


@checked
def to_yaml(document: GpuJob | Mapping[str, object]) -> str:
    """A job or any other object, as kubectl would read it."""
    if isinstance(document, GpuJob):
        return files.to_yaml(msgspec.json.decode(msgspec.json.encode(document)))
    return files.to_yaml(dict(document))
