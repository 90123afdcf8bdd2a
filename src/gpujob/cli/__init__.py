"""The `gpujob` command.

Command modules import only click at the top and the rest inside their functions, so that
`--help` and completion stay fast.
"""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpujob")
def main() -> None:
    """Run GPU and distributed training jobs on Kubernetes, or on this machine."""
