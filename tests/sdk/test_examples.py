"""The examples in docs/sdk.md and examples/sdk."""

import runpy
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY, code_blocks, environment

EXAMPLES = REPOSITORY / "examples/sdk"


@pytest.mark.slow
def test_the_examples_of_the_sdk_page_run_with_no_warning(user):
    program = "\n".join(code_blocks("sdk.md", "python"))
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        env=environment(user.kubeconfig),
        cwd=user.folder,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    *ranks, failure = result.stdout.splitlines()
    assert sorted(ranks) == ["[worker-0] 0", "[worker-1] 1"]
    assert failure.endswith(" 1 MemoryError: batch too large")


async def test_the_second_of_two_clients_gets_a_typed_conflict(user, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", str(user.kubeconfig))
    await runpy.run_path(EXAMPLES / "conflict.py")["main"]()
    assert capsys.readouterr().out.splitlines() == [
        "first:  changed gpus from 0 to 2",
        "second: Conflict (409)",
        "both:   gpus=2 maxRetry=5",
    ]


async def test_the_sweep_example_prints_each_rates_loss_or_error(user, capsys):
    await runpy.run_path(EXAMPLES / "sweep.py")["sweep"](user.kubeconfig, [0.1, 1.5])
    assert capsys.readouterr().out.splitlines() == [
        "rate 0.1: loss 1.3e-04",
        "rate 1.5: OverflowError: diverged at step 6",
    ]
