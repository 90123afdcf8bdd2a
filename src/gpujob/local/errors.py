"""The one error that leaves this package."""


class LocalClusterError(Exception):
    """The local cluster cannot run. The text gives the cause and the way out."""
