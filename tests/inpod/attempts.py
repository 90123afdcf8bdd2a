"""Takes a supervised pod through attempts that print what they saw, and then fail."""

import json

from gpujob.api.facts.supervision import last_attempt
from tests.inpod.pods import until

SAY = """
def say(*facts):
    import json, os
    os.write(1, f"facts {json.dumps(facts)}\\n".encode())
"""


def attempt(pod, number, **order):
    """The lines that it printed."""
    if number:
        pod.order(number, **order)
    until(lambda: pod.failures(number) or pod.process.poll() is not None)
    assert pod.process.poll() is None, pod.log
    return last_attempt(pod.log).text.splitlines()


def facts(pod, number, **order):
    """What each of its processes gave to `say`, in order."""
    lines = attempt(pod, number, **order)
    found = sorted((json.loads(line[6:]) for line in lines if line.startswith("facts ")), key=str)
    assert found, pod.log
    return found
