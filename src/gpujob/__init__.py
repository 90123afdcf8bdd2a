"""GPU and distributed training jobs on Kubernetes, or on a laptop.

    with gpujob.Client() as client:
        job = client.submit(gpujob.job(["python", "train.py"], image="trainer:1", gpus=8))
        for line in client.logs(job, follow=True):
            print(line)
        client.wait(job)

A name's module is imported when the name is first used, so that the command line starts quickly.
"""

from typing import TYPE_CHECKING

from gpujob.lazy import export_lazily

if TYPE_CHECKING:
    from gpujob.api.model import InvalidJob as InvalidJob
    from gpujob.api.reasons.stacks import Breakpoint as Breakpoint
    from gpujob.api.reasons.stacks import StackGroup as StackGroup
    from gpujob.api.types.resource import GpuJob as GpuJob
    from gpujob.api.types.status import Failure as Failure
    from gpujob.api.types.status import Phase as Phase
    from gpujob.api.validation.crd import crd as crd
    from gpujob.files import FileError as FileError
    from gpujob.files import Settings as Settings
    from gpujob.install import InvalidValues as InvalidValues
    from gpujob.kube import ApiError as ApiError
    from gpujob.kube import KubeError as KubeError
    from gpujob.local import LocalCluster as LocalCluster
    from gpujob.local import LocalClusterError as LocalClusterError
    from gpujob.sdk.blocking import Client as Client
    from gpujob.sdk.blocking_view import LiveView as LiveView
    from gpujob.sdk.client import AsyncClient as AsyncClient
    from gpujob.sdk.define.code.staging import snapshot_of as snapshot_of
    from gpujob.sdk.define.files import convert_files as convert_files
    from gpujob.sdk.define.files import load as load
    from gpujob.sdk.define.files import project_settings as project_settings
    from gpujob.sdk.define.files import render as render
    from gpujob.sdk.define.files import to_yaml as to_yaml
    from gpujob.sdk.define.files import validate as validate
    from gpujob.sdk.define.options import job as job
    from gpujob.sdk.define.sweeps import sweep as sweep
    from gpujob.sdk.errors import ActionRefused as ActionRefused
    from gpujob.sdk.errors import JobError as JobError
    from gpujob.sdk.errors import JobExists as JobExists
    from gpujob.sdk.errors import JobFailed as JobFailed
    from gpujob.sdk.errors import JobNotFound as JobNotFound
    from gpujob.sdk.errors import WaitTimeout as WaitTimeout
    from gpujob.sdk.insight.view import AsyncLiveView as AsyncLiveView
    from gpujob.sdk.installing import render_install as render_install
    from gpujob.sdk.jobs.reading import JobEvent as JobEvent
    from gpujob.sdk.logs.lines import Gap as Gap
    from gpujob.sdk.logs.lines import LogLine as LogLine
    from gpujob.sdk.logs.lines import Source as Source
    from gpujob.sdk.outputs.download import KeptFile as KeptFile
    from gpujob.sdk.outputs.runs import KeptRun as KeptRun
    from gpujob.sdk.remote.commands import ExecResult as ExecResult
    from gpujob.sdk.remote.forwarding import PortForward as PortForward
    from gpujob.sdk.remote.profile import GpuUse as GpuUse
    from gpujob.sdk.remote.profile import Profile as Profile
    from gpujob.sdk.remote.profile import RankProfile as RankProfile
    from gpujob.sdk.remote.ranks import Rank as Rank
    from gpujob.sdk.remote.ranks import RankNotRunning as RankNotRunning
    from gpujob.sdk.remote.stacks import Stacks as Stacks
    from gpujob.sdk.remote.sync import Sync as Sync
    from gpujob.sdk.volumes import Volume as Volume

_MODULES = {
    "api.validation.crd": "crd",
    "api.reasons.stacks": "Breakpoint StackGroup",
    "api.model": "InvalidJob",
    "api.types.resource": "GpuJob",
    "api.types.status": "Failure Phase",
    "files": "FileError Settings",
    "install": "InvalidValues",
    "kube": "ApiError KubeError",
    "local": "LocalCluster LocalClusterError",
    "sdk.blocking": "Client",
    "sdk.blocking_view": "LiveView",
    "sdk.define.files": "convert_files load project_settings render to_yaml validate",
    "sdk.define.options": "job",
    "sdk.insight.view": "AsyncLiveView",
    "sdk.client": "AsyncClient",
    "sdk.errors": "ActionRefused JobError JobExists JobFailed JobNotFound WaitTimeout",
    "sdk.installing": "render_install",
    "sdk.logs.lines": "Gap LogLine Source",
    "sdk.outputs.download": "KeptFile",
    "sdk.outputs.runs": "KeptRun",
    "sdk.remote.commands": "ExecResult",
    "sdk.remote.forwarding": "PortForward",
    "sdk.remote.ranks": "Rank RankNotRunning",
    "sdk.remote.profile": "GpuUse Profile RankProfile",
    "sdk.remote.stacks": "Stacks",
    "sdk.remote.sync": "Sync",
    "sdk.volumes": "Volume",
    "sdk.jobs.reading": "JobEvent",
    "sdk.define.sweeps": "sweep",
    "sdk.define.code.staging": "snapshot_of",
}
export_lazily(__name__, _MODULES)
