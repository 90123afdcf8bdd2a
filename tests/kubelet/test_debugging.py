"""`attach` and `run -it` through a real container runtime, in a restricted namespace."""

import json
from functools import partial

import pytest

from tests.kubelet.jobs import BUSYBOX
from tests.kubelet.real import images
from tests.kubelet.terminal import Terminal, gpujob
from tests.support.commands import eventually

pytestmark = pytest.mark.node

SCRIPT = """\
for step in range(3):
    breakpoint()
print("ended with", step)
"""


@pytest.fixture(autouse=True)
def _restricted(jobs):
    jobs.restrict()


def test_a_rank_is_debugged_over_a_connection_that_drops_and_then_from_a_pipe(node, jobs):
    node.load("example/python:1", images.python())
    run = partial(gpujob, node, jobs.namespace)
    spec = {"image": "example/python:1", "command": ["python", "-c", SCRIPT], "gpus": 0}
    user = {"securityContext": {"runAsNonRoot": True, "runAsUser": 1234}}
    jobs.apply("job", spec | user | {"stallTimeout": "1h"})
    jobs.wait_for_log("job", "`gpujob attach job --rank 0`")
    with Terminal(node, jobs.namespace, "attach", "job") as terminal:
        terminal.expect(r"\(Pdb\) ")
        terminal.type("continue\r")
        terminal.expect(r"\(Pdb\) ")
        terminal.type("700 + step\r")
        terminal.expect(r"(?s)701.*\(Pdb\) ")
        (finding,) = json.loads(run("why", "job", "-o", "json").stdout)["findings"]
        (stop,) = finding["breakpoints"]
        assert (finding["topic"], stop["at"]["line"], stop["attached"]) == ("Breakpoint", 2, True)
    eventually(lambda: jobs.logs("job").count("waits at a breakpoint") > 1)  # It has noticed.
    piped = run("attach", "job", stdin="800 + step\nnobreak\n")
    assert (piped.returncode, "801" in piped.stdout) == (0, True), piped.stderr
    assert jobs.final_status("job")["phase"] == "Succeeded"


def test_a_command_gets_a_terminal_or_a_pipe_in_an_image_without_python(node, jobs):
    flags = f"--image={BUSYBOX}", "--run-as-user=1234", "--no-settings"
    script = 'stty size; printf "Name? "; read name; echo "hello $name"; exec sh'
    words = "run", "-it", "--name=job", *flags, "--setup=echo first", "--", "sh", "-c", script
    with Terminal(node, jobs.namespace, *words) as terminal:
        terminal.expect(r"(?s)first.*30 90.*Name\? ")
        terminal.type("you\r")
        terminal.expect("hello you")
        terminal.type("\x1d")
        terminal.expect("gpujob attach job")
        assert terminal.finish() == 0
    with Terminal(node, jobs.namespace, "attach", "job") as terminal:
        terminal.expect("hello you")
        terminal.resize(40, 120)
        terminal.type('until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; exit 7\n')
        assert terminal.finish() == 7

    piped = gpujob(node, jobs.namespace, "run", "-it", *flags, "--", "wc", "-l", stdin="a\nb\n")
    assert (piped.returncode, piped.stdout) == (0, "[worker-0] 2\n"), piped.stderr
