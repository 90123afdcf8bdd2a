"""A few steps under one library, with its default settings. Each process has a seed of its own."""

import hashlib
import os
import sys
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader

DATA = [{"x": torch.tensor([n / 16, 1.0]), "labels": torch.tensor([n / 8])} for n in range(16)]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(2, 1)

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.line(x), labels)}


def trainer(model, evaluate_first=False):
    from transformers import Trainer, TrainingArguments

    settings = TrainingArguments(tempfile.mkdtemp(), max_steps=2, save_strategy="no")
    trainer = Trainer(model, settings, train_dataset=DATA)
    if evaluate_first:
        trainer.evaluate(DATA)
    trainer.train()
    return settings.process_index, settings.world_size


def evaluating_trainer(model):
    return trainer(model, evaluate_first=True)


def accelerate(model):
    from accelerate import Accelerator

    accelerator = Accelerator()
    parts = model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(DATA, 2)
    model, optimizer, batches = accelerator.prepare(*parts)
    for batch in batches:
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
    return accelerator.process_index, accelerator.num_processes


def lightning(model):
    from lightning import LightningModule, Trainer

    class Module(LightningModule):
        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    module.model = model
    fitter = Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    fitter.fit(module, DataLoader(DATA, 2))
    return fitter.global_rank, fitter.world_size


def fabric(model):
    from lightning import Fabric

    fabric = Fabric()
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    for batch in fabric.setup_dataloaders(DataLoader(DATA, 2)):
        fabric.backward(model(**batch)["loss"])
        optimizer.step()
    return fabric.global_rank, fabric.world_size


if __name__ == "__main__":
    torch.manual_seed(int(os.environ["GPUJOB_INDEX"]) * 100 + int(os.getenv("LOCAL_RANK", "0")))
    model = Model()
    rank, size = globals()[sys.argv[1]](model)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy().tobytes()
    sys.stdout.write(f"\nrank {rank} of {size} has weights {hashlib.sha256(weights).hexdigest()}\n")
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
