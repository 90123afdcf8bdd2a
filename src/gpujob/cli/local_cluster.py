"""What commands do differently when the cluster of `gpujob local up` is about."""

from contextlib import suppress
from typing import TYPE_CHECKING

import gpujob
from gpujob.cli.parsing.options import given

if TYPE_CHECKING:
    from gpujob.local import StandingCluster


def targeted() -> "StandingCluster | None":
    """That cluster, if it is the one that the flags and the environment name."""
    cluster = _recorded()
    return (
        cluster if cluster and cluster.is_named_by(given("kubeconfig"), given("context")) else None
    )


def hint_for(error: Exception) -> str:
    """For a command that has found no cluster, or one that does not answer."""
    cluster = _recorded()
    explains = cluster and cluster.explains(error, given("kubeconfig"), given("context"))
    return f"\n{cluster.summary}" if cluster and explains else ""


def _recorded() -> "StandingCluster | None":
    from gpujob.local import status

    with suppress(gpujob.LocalClusterError):  # A bad record must not cost a remote job.
        return status()
    return None
