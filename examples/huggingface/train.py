"""Fine-tunes a language model with Hugging Face's Trainer, and survives restarts and stops.

The text is Python's own language reference. Nothing here knows of ranks or launchers, but for the
fault that --crash-at stages. From this folder:

    gpujob run --local --code . --replicas 2 --plugin pytorch --max-retry 1 -- torchrun train.py
"""

import argparse
import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

CONTEXT = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--output", type=Path, default="outputs", help="a folder for checkpoints")
parser.add_argument("--crash-at", type=int, help="lose the last rank at this step, once")
options = parser.parse_args()


class Fault(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        doomed = args.process_index == args.world_size - 1 and os.getenv("GPUJOB_ATTEMPT") == "0"
        if doomed and state.global_step == options.crash_at:
            raise RuntimeError(f"simulated fault at step {state.global_step}")


tokenizer = AutoTokenizer.from_pretrained(options.model)
tokens = tokenizer(" ".join("".join(topics.values()).split()), verbose=False).input_ids
rows = [tokens[at : at + CONTEXT] for at in range(0, len(tokens) - CONTEXT, CONTEXT)]
examples = [{"input_ids": row, "labels": row} for row in rows]

trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(options.model),
    args=TrainingArguments(
        output_dir=options.output,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=1e-4,
        logging_steps=1,
        save_steps=0.5,
        enable_jit_checkpoint=True,  # Save before a planned stop.
        disable_tqdm=True,
        eval_on_start=True,  # After a call of evaluate(), train() would share no gradients.
    ),
    train_dataset=examples[8:],
    eval_dataset=examples[:8],
    callbacks=[Fault()],
)

# A checkpoint that was cut short lacks the first file, which comes last, or has the second.
saved = [
    file.parent
    for file in options.output.glob("checkpoint-*/trainer_state.json")
    if not file.with_name("checkpoint-is-incomplete.txt").exists()
]
latest = max(saved, key=lambda folder: int(folder.name.partition("-")[2]), default=None)
if latest:
    print(f"resuming from {latest.name}")
trainer.train(resume_from_checkpoint=latest)
if trainer.state.global_step < options.steps:  # After a planned stop, too, train() just returns.
    print(f"stopped at step {trainer.state.global_step}")
    sys.exit()

before, after = trainer.state.log_history[0]["eval_loss"], trainer.evaluate()["eval_loss"]
print(f"{trainer.args.world_size} ranks took the held-out loss from {before:.3f} to {after:.3f}")
print(f"the weights sum to {sum(w.double().sum().item() for w in trainer.model.parameters())}")
