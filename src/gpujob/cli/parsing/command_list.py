"""The commands, as `gpujob --help` lists them. Importing them all would slow it down.

To add a command, write `commands/NAME.py` and name it here, with the first line of its help.
"""

from collections.abc import Collection

SECTIONS = {
    "Run a job": {
        "run": "Run jobs and follow their logs.",
        "rerun": "Run a job again as a new one, with changes.",
        "dev": "Open a shell in a job to work in, with your folder kept in step.",
        "local": "Keep a Kubernetes cluster running on this machine.",
    },
    "Follow it": {
        "logs": "Print the logs of all of a job's pods, merged.",
        "progress": "Show step, time left and metrics, read from the logs.",
        "wait": "Wait for jobs to succeed, or to reach another phase.",
        "list": "List jobs, each with the reason why it waits or ended.",
        "top": "Watch jobs, and the GPUs in use on each node.",
        "ui": "Show jobs, curves, GPUs and usage in a browser.",
        "watch": "Print jobs, and then each change to them.",
        "usage": "Sum GPU-hours, useful and lost.",
    },
    "Find out what is wrong": {
        "why": "Say why a job waits, failed or is silent, and what to do next.",
        "describe": "Show jobs in full, with a timeline and a grid of ranks.",
        "stacks": "Show where each rank is in its Python code, the odd one first.",
        "profile": "Show where each rank's time goes, the slow one first.",
        "doctor": "Check the CRD, the controller, permissions, GPUs and gangs.",
    },
    "Reach into it": {
        "exec": "Run a command in a running job, and exit as it does.",
        "ssh": "Reach a rank with stock ssh, scp, rsync or an editor.",
        "attach": "Debug a rank that waits at breakpoint(), or return to `run -it`.",
        "port-forward": "Reach a rank's ports from this machine, across restarts.",
        "cp": "Copy a file or a folder to or from a job.",
        "outputs": "List or download what jobs wrote, also after they are deleted.",
    },
    "Change it": {
        "suspend": "Stop the pods of jobs and free their GPUs, until resumed.",
        "resume": "Start suspended or aborted jobs again.",
        "restart": "Restart all ranks of jobs, with new code if you give some.",
        "terminate": "Stop jobs for good, and keep their status.",
        "complete": "Stop jobs for good, and count them as Succeeded.",
        "scale": "Change how many pods jobs have.",
        "delete": "Delete jobs and their pods, and their outputs only with --purge.",
    },
    "Work with manifests": {
        "validate": "Check jobs, and report every mistake with its line.",
        "render": "Print every object that jobs would produce.",
        "convert": "Print other kinds of job as GpuJobs that mean the same.",
    },
    "Set up": {
        "install": "Install or upgrade the controller on a cluster, without Helm.",
        "volume": "Create, list and delete claims, which hold outputs and data.",
        "controller": "Run the controller.",
        "crd": "Print the CustomResourceDefinition, for `kubectl apply -f -`.",
        "completion": "Print the script that makes Tab complete in a shell.",
    },
}


# For each command, what other tools call it.
_ELSEWHERE = {
    "list": "get ls ps jobs queue squeue",
    "describe": "status show info inspect",
    "suspend": "stop pause hold",
    "resume": "start continue unpause",
    "terminate": "cancel kill abort scancel",
    "delete": "rm remove",
    "run": "submit launch create apply sbatch",
    "logs": "tail",
    "exec": "shell",
    "attach": "debug pdb",
    "cp": "copy",
    "ui": "dashboard web gui",
    "--help": "help",
    "--version": "version",
}
_MEANT = {word: command for command, words in _ELSEWHERE.items() for word in words.split()}
_DESTRUCTIVE = ("restart", "terminate", "complete", "scale", "delete")


def meant(word: str, commands: Collection[str]) -> str | None:
    """The command that other tools call by this word, or that is spelt like it.

    One that ends work is suggested only for a very close spelling.
    """
    from difflib import get_close_matches  # Not at the top, where `--help` would pay for it.

    word = word.lower()
    harmless = [command for command in commands if command not in _DESTRUCTIVE]
    near = get_close_matches(word, commands, cutoff=0.8) or get_close_matches(
        word, harmless, cutoff=0.7
    )
    return _MEANT.get(word) or next(iter(near), None)
