"""The commands, as `gpujob --help` lists them. Importing them all would slow it down.

To add a command, write `commands/NAME.py` and name it here, with the first line of its help.
"""

SECTIONS = {
    "Run a job": {
        "run": "Run jobs and follow their logs.",
        "rerun": "Run a job again as a new one, with changes.",
        "local": "Keep a Kubernetes cluster running on this machine.",
    },
    "Follow it": {
        "logs": "Print the logs of all of a job's pods, merged.",
        "progress": "Show step, time left and metrics, read from the logs.",
        "wait": "Wait for jobs to succeed, or to reach another phase.",
        "list": "List jobs, each with the reason why it waits or ended.",
        "top": "Watch jobs, and the GPUs in use on each node.",
        "watch": "Print jobs, and then each change to them.",
        "usage": "Sum GPU-hours, useful and lost.",
    },
    "Find out what is wrong": {
        "why": "Say why a job waits, failed or is silent, and what to do next.",
        "describe": "Show jobs in full, with a timeline and a grid of ranks.",
        "stacks": "Show where each rank is in its Python code, the odd one first.",
        "doctor": "Check the CRD, the controller, permissions, GPUs and gangs.",
    },
    "Reach into it": {
        "exec": "Run a command in a running job, and exit as it does.",
        "port-forward": "Reach a rank's ports from this machine, across restarts.",
        "cp": "Copy a file or a folder to or from a running job.",
    },
    "Change it": {
        "suspend": "Stop the pods of jobs and free their GPUs, until resumed.",
        "resume": "Start suspended or aborted jobs again.",
        "restart": "Restart all ranks of jobs, without spending a retry.",
        "terminate": "Stop jobs for good, and keep their status.",
        "complete": "Stop jobs for good, and count them as Succeeded.",
        "scale": "Change how many pods jobs have.",
        "delete": "Delete jobs, with their pods and logs.",
    },
    "Work with manifests": {
        "validate": "Check jobs, and report every mistake with its line.",
        "render": "Print every object that jobs would produce.",
        "convert": "Print other kinds of job as GpuJobs that mean the same.",
    },
    "Set up": {
        "install": "Install or upgrade the controller on a cluster, without Helm.",
        "controller": "Run the controller.",
        "crd": "Print the CustomResourceDefinition, for `kubectl apply -f -`.",
        "completion": "Print the script that makes Tab complete in a shell.",
    },
}
