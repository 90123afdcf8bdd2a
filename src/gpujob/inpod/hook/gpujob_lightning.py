"""Makes Lightning's rich progress bar print a line now and then where there is no terminal.

By itself it prints only once there, when the training is over.
"""

from __future__ import annotations

import time
from typing import Any

_SECONDS_BETWEEN_LINES = 1


def patch(bar_class: Any) -> None:
    after_batch, after_epoch = bar_class.on_train_batch_end, bar_class.on_train_epoch_end
    printed_at = 0.0

    # A subclass may pass these by keyword, so they have Lightning's own names.
    def on_train_batch_end(
        bar: Any, trainer: Any, pl_module: Any, *args: Any, **named: Any
    ) -> None:
        nonlocal printed_at
        after_batch(bar, trainer, pl_module, *args, **named)
        if time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            _print_line(bar, trainer, pl_module)

    def on_train_epoch_end(
        bar: Any, trainer: Any, pl_module: Any, *args: Any, **named: Any
    ) -> None:
        after_epoch(bar, trainer, pl_module, *args, **named)
        _print_line(bar, trainer, pl_module)

    bar_class.on_train_batch_end = on_train_batch_end
    bar_class.on_train_epoch_end = on_train_epoch_end


def _print_line(bar: Any, trainer: Any, pl_module: Any) -> None:
    try:
        if not bar.is_enabled or bar.progress.console.is_terminal:
            return
        task = bar.train_progress_bar
        total = task.total if task.total not in (None, float("inf")) else "--"
        metrics = bar.get_metrics(trainer, pl_module)
        shown = "".join(f"  {k}: {v:.5g}" for k, v in metrics.items() if isinstance(v, float))
        print(f"{task.description.strip()} ━━━ {int(task.completed)}/{total}{shown}", flush=True)
    except Exception:  # The training must not fail for a line, whatever Lightning has changed.
        pass
