"""The objects that run the controller on a cluster. The Helm chart renders those of an image."""

from gpujob.install.objects import definition, objects
from gpujob.install.values import InvalidValues, Values, read_values

__all__ = ["InvalidValues", "Values", "definition", "objects", "read_values"]
