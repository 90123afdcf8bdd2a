"""The `gpujob` command with one of the controller's rules removed, for the fault test to catch."""

import sys

from gpujob.cli import main
from gpujob.controller.job_pass import JobPass
from gpujob.kube import KubeError
from gpujob.lifecycle import creation
from gpujob.runtime import Controller


def act_without_recording():
    """Carries a plan out even if its status could not be stored."""
    store = JobPass._store

    async def try_to_store(*arguments):
        try:
            return await store(*arguments)
        except KubeError:
            return False

    JobPass._store = try_to_store


def trust_stale_caches():
    """Does not wait to see its own writes."""
    Controller.expect = Controller.resync = lambda *_: None


def overlap_attempts():
    """Starts an attempt while the last one's pods are still terminating."""
    old_pods = creation.old_pods
    creation.old_pods = lambda ledger: [pod for pod in old_pods(ledger) if not pod.deleted]


MUTATIONS = {f.__name__: f for f in (act_without_recording, trust_stale_caches, overlap_attempts)}

if __name__ == "__main__":
    MUTATIONS[sys.argv.pop(1)]()
    main()
