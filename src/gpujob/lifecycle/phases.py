"""Which phase follows once a job's pods have stopped."""

from gpujob.api.facts.phases import ONCE_PODS_STOP as ONCE_PODS_STOP
