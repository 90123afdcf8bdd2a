"""Imports the bulk of what the tests' pods import, so that Python compiles it once.

pip compiles nothing for these tests, since they import a small part of what it installs.
"""

import importlib

MODULES = (
    "accelerate.commands.accelerate_cli",
    "jax",
    "lightning",
    "ray.dashboard.agent",
    "ray.dashboard.head",
    "ray.dashboard.modules.reporter.reporter_agent",
    "ray.scripts.scripts",
    "ray.util.client.server.server",
    "torch._dynamo",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.trainer",
    "tensorflow",
)

if __name__ == "__main__":
    for name in MODULES:
        importlib.import_module(name)
