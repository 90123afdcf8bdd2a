"""What a front end needs beside the clients in `gpujob`: facts about jobs, and their wording."""

from typing import TYPE_CHECKING

from gpujob.lazy import export_lazily

if TYPE_CHECKING:
    from gpujob.api.facts.outputs import folder_of as folder_of
    from gpujob.api.facts.phases import current_phase as current_phase
    from gpujob.api.facts.phases import has_run as has_run
    from gpujob.api.job import Job as Job
    from gpujob.api.names import SWEEP_LABEL as SWEEP_LABEL
    from gpujob.api.printable import printable as printable
    from gpujob.api.reasons.first_cause import failure_lines as failure_lines
    from gpujob.api.reasons.first_cause import format_failure as format_failure
    from gpujob.api.types.resource import phase_name as phase_name
    from gpujob.api.units import format_indexes as format_indexes
    from gpujob.api.units import parse_indexes as parse_indexes
    from gpujob.api.units import parse_length as parse_length
    from gpujob.kube.config import context_names as context_names
    from gpujob.sdk.define.option import JobOption as JobOption
    from gpujob.sdk.define.options import job_options as job_options
    from gpujob.sdk.errors import JobError as JobError
    from gpujob.sdk.installing import GANGS as GANGS
    from gpujob.sdk.installing import KINDS as KINDS
    from gpujob.sdk.installing import PLUGINS as PLUGINS
    from gpujob.sdk.jobs.actions import possible_actions as possible_actions
    from gpujob.sdk.jobs.narration import Narrator as Narrator
    from gpujob.sdk.jobs.outcome import exit_code as exit_code
    from gpujob.sdk.jobs.outcome import is_finished as is_finished
    from gpujob.sdk.jobs.outcome import is_over as is_over
    from gpujob.sdk.jobs.outcome import is_suspended as is_suspended
    from gpujob.sdk.jobs.outcome import parse_phase as parse_phase
    from gpujob.sdk.jobs.outcome import state as state
    from gpujob.sdk.jobs.reading import GPUJOBS as GPUJOBS
    from gpujob.sdk.remote.user_shell import shell_command as shell_command
    from gpujob.sdk.warn import collecting_warnings as collecting_warnings

_MODULES = {
    "api.reasons.first_cause": "failure_lines format_failure",
    "api.facts.outputs": "folder_of",
    "api.facts.phases": "current_phase has_run",
    "api.job": "Job",
    "api.names": "SWEEP_LABEL",
    "api.printable": "printable",
    "api.types.resource": "phase_name",
    "api.units": "format_indexes parse_indexes parse_length",
    "kube.config": "context_names",
    "sdk.define.option": "JobOption",
    "sdk.define.options": "job_options",
    "sdk.errors": "JobError",
    "sdk.installing": "GANGS KINDS PLUGINS",
    "sdk.jobs.actions": "possible_actions",
    "sdk.jobs.narration": "Narrator",
    "sdk.jobs.outcome": "exit_code is_finished is_over is_suspended parse_phase state",
    "sdk.jobs.reading": "GPUJOBS",
    "sdk.remote.user_shell": "shell_command",
    "sdk.warn": "collecting_warnings",
}
export_lazily(__name__, _MODULES)
