"""Which jobs install something in each pod, before its supervisor and its command start."""

from gpujob.api.job import Job


def is_uv_run(job: Job, task: str) -> bool:
    """Whether the task's command is `uv run` in sent code, whose environment is built first."""
    main = job.main_container(task)
    words = [*main.get("command", ()), *main.get("args", ())]
    return bool(job.spec.code) and words[:2] == ["uv", "run"]


def has_setup(job: Job) -> bool:
    """Whether the pods run `setup`, or build uv's environment, which counts as a part of it."""
    return bool(job.spec.setup) or any(is_uv_run(job, task) for task in job.tasks)
