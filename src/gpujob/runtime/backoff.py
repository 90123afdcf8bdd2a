"""How long to wait after a failure.

Retry libraries wrap a call, whereas a work queue or a watch needs only the next delay.
"""

import random

_FIRST_SECONDS = 0.1
_LONGEST_SECONDS = 30.0


class Backoff:
    """The delays for one run of failures. Each is about twice the last, and at most 30 s."""

    def __init__(self) -> None:
        self._ceiling = _FIRST_SECONDS

    def next_delay(self) -> float:
        # The jitter spreads out the retries of everything that one outage hit at once.
        delay = self._ceiling * random.uniform(0.75, 1)
        self._ceiling = min(2 * self._ceiling, _LONGEST_SECONDS)
        return delay
