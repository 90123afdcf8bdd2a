"""Trains a character-level language model with Lightning, and survives restarts and stops.

The text is Python's own language reference. Nothing here knows of ranks or launchers, but for the
fault that --crash-at stages. From this folder:

    gpujob run --local --code . --replicas 2 --plugin pytorch --max-retry 1 -- python train.py
"""

import argparse
import os
from pathlib import Path
from pydoc_data.topics import topics

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn
from torch.utils.data import DataLoader

CONTEXT = 12

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--output", type=Path, default="outputs", help="a folder for checkpoints")
parser.add_argument("--crash-at", type=int, help="lose the last rank after this epoch, once")
options = parser.parse_args()
latest = options.output / "latest.ckpt"


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(128, 16),
            nn.Flatten(),
            nn.Linear(CONTEXT * 16, 128),
            nn.GELU(),
            nn.Linear(128, 128),
        )

    def training_step(self, windows):
        return nn.functional.cross_entropy(self.layers(windows[:, :-1]), windows[:, -1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)

    def on_train_epoch_end(self):
        doomed = self.global_rank == self.trainer.world_size - 1
        if doomed and os.getenv("GPUJOB_ATTEMPT") == "0" and self.current_epoch == options.crash_at:
            raise RuntimeError(f"simulated fault after epoch {self.current_epoch}")


class SaveOnStop(lightning.Callback):
    """Saves before a planned stop. That takes every rank, so it would hang after one's crash."""

    def on_exception(self, trainer, _module, exception):
        if isinstance(exception, SIGTERMException):
            trainer.save_checkpoint(latest)


text = torch.tensor(list(" ".join("".join(topics.values()).split()).encode("ascii", "ignore")))
windows = text.unfold(0, CONTEXT + 1, 5 * CONTEXT)
held_out, rest = windows[:256], windows[256:]

model = Model()
before = model.training_step(held_out).item()
trainer = lightning.Trainer(
    max_epochs=options.epochs,
    callbacks=[
        ModelCheckpoint(options.output, filename="latest", enable_version_counter=False),
        SaveOnStop(),
    ],
    logger=False,
    enable_progress_bar=False,
)
if latest.exists():
    print(f"resuming from {latest.name}")
trainer.fit(
    model, DataLoader(rest, 128, shuffle=True), ckpt_path=latest if latest.exists() else None
)

after = model.training_step(held_out).item()
print(f"{trainer.world_size} ranks took the held-out loss from {before:.3f} to {after:.3f}")
print(f"the weights sum to {sum(w.double().sum().item() for w in model.parameters())}")
