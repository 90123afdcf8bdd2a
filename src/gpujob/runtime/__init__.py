"""The parts of a Kubernetes controller, for any kind of object.

A Watcher streams records into an Informer's Store. A Controller turns each change into keys,
puts them on a WorkQueue, and calls your `reconcile` with one key at a time.
"""

from gpujob.runtime.controller import Controller, Pass
from gpujob.runtime.election import LeaderElector, LeaseTimings
from gpujob.runtime.events import Changed, Deleted, ListComplete, Listed, ListStarted
from gpujob.runtime.informer import Informer
from gpujob.runtime.queue import WorkQueue
from gpujob.runtime.records import Key, Owner, Record, owned_by
from gpujob.runtime.signals import run_until_signalled
from gpujob.runtime.store import Store
from gpujob.runtime.watch_health import Oversight
from gpujob.runtime.watcher import Watcher

__all__ = [
    "Changed",
    "Controller",
    "Deleted",
    "Informer",
    "Key",
    "LeaderElector",
    "LeaseTimings",
    "ListComplete",
    "ListStarted",
    "Listed",
    "Oversight",
    "Owner",
    "Pass",
    "Record",
    "Store",
    "Watcher",
    "WorkQueue",
    "owned_by",
    "run_until_signalled",
]
