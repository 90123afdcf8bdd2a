"""What commands do differently when the cluster of `gpujob local up` exists."""

from contextlib import suppress
from typing import TYPE_CHECKING

import gpujob
from gpujob.cli.parsing.options import given

if TYPE_CHECKING:
    from gpujob.local import PersistentCluster


def targeted() -> "PersistentCluster | None":
    """Return the cluster of `local up`, if the flags and the environment name it."""
    cluster = _recorded()
    return (
        cluster if cluster and cluster.is_named_by(given("kubeconfig"), given("context")) else None
    )


def hint_for(error: Exception) -> str:
    """Return what to add to the error of a command that found no cluster, or a silent one."""
    cluster = _recorded()
    explains = cluster and cluster.explains(error, given("kubeconfig"), given("context"))
    return f"\n{cluster.summary}" if cluster and explains else ""


def _recorded() -> "PersistentCluster | None":
    from gpujob.local import status

    with suppress(gpujob.LocalClusterError):  # A bad record must not cost a remote job.
        return status()
    return None
