"""What the hook loads into a training leaves that training as it was."""

import queue
import sys
import time

import pytest

from gpujob.inpod.hook import gpujob_lightning, gpujob_sampler


def test_lightnings_bar_still_takes_its_arguments_by_keyword():
    calls = []

    class Bar:
        def on_train_batch_end(self, trainer, pl_module, outputs):
            calls.append((trainer, pl_module, outputs))

        def on_train_epoch_end(self, trainer, pl_module):
            calls.append((trainer, pl_module))

    gpujob_lightning.patch(Bar)
    Bar().on_train_batch_end(trainer=1, pl_module=2, outputs=3)
    Bar().on_train_epoch_end(trainer=1, pl_module=2)
    assert calls == [(1, 2, 3), (1, 2)]


def test_profiles_that_overlap_put_the_switch_interval_back():
    before, answers = sys.getswitchinterval(), queue.Queue()
    gpujob_sampler.start(0.1, lambda: 0, answers.put)
    while sys.getswitchinterval() == before and answers.empty():
        time.sleep(0.001)
    gpujob_sampler.start(0.2, lambda: 0, answers.put)
    assert answers.get(timeout=30)
    assert answers.get(timeout=30)
    assert sys.getswitchinterval() == pytest.approx(before, rel=0.01)
