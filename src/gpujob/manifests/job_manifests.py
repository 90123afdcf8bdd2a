"""Everything that one version of a job's spec produces."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.facts.supervision import first_order
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake, Object
from gpujob.api.types.outputs import AwaitedOutputs
from gpujob.api.types.recovery import InPlace
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.checks import late_mistakes
from gpujob.api.validation.warnings import spec_warnings
from gpujob.gang import Groups, admissions, first_groups
from gpujob.manifests import launch, outputs, pods, supervision, volumes
from gpujob.manifests.ownership import owned
from gpujob.plugins.base import Plugin
from gpujob.plugins.registry import load_plugins


class JobManifests:
    """The pods and objects of a job that the schema accepts. Ask only if it has no `mistakes`."""

    def __init__(self, given: GpuJob | Job) -> None:
        job = given if isinstance(given, Job) else Job(given)
        self.mistakes = list(late_mistakes(job))
        self._plugins: dict[str, Plugin] = {}
        try:
            self._plugins = load_plugins(job)
        except InvalidJob as invalid:
            self.mistakes += invalid.mistakes
        self.mistakes += self._ask_plugins(lambda plugin: plugin.problems())
        servers = () if self.mistakes else tuple(self._servers())
        # An edit that cannot be carried out must not cost the pods that are running.
        fixed = not self.mistakes and (
            any(plugin.fixes_membership for plugin in self._plugins.values())
            or any(system.fixes_membership(job) for system in admissions(job))
        )
        self.job = replace(job, fixed_membership=fixed, servers=servers)
        if not self.mistakes and len(self._tasks_left_out) == len(job.tasks):
            self.mistakes += self._tasks_left_out

    @cached_property
    def warnings(self) -> list[Mistake]:
        """What will not go as the user may expect, in a job that has no `mistakes`."""
        return [
            *spec_warnings(self.job),
            *self._tasks_left_out,
            *self._ask_plugins(lambda plugin: plugin.warnings()),
        ]

    def draft(
        self,
        task: str,
        index: int,
        attempt: int = 0,
        avoided_nodes: Sequence[str] = (),
        in_place: InPlace | None = None,
        *,
        inputs: Sequence[AwaitedOutputs] = (),
        spare: str = "",
    ) -> PodDraft:
        """Build one pod: from its template, through the plugins, to its launch and defaults.

        With `spare`, it is a spare of that name, and the index only fills its variables.
        """
        pod = pods.from_template(self.job, self.job.tasks[task], index, attempt)
        if spare:
            pods.make_spare(self.job, pod, spare)
        volumes.mount(self.job, pod)
        for name, plugin in self._plugins.items():
            try:
                plugin.edit(pod)
            except Exception as error:
                raise InvalidJob(_crash(name, error)) from error
        if order := first_order(self.job, attempt, in_place):
            supervision.give_first_order(self.job, pod, order)
        outputs.mount(self.job, pod, inputs)
        launch.wrap(self.job, pod, in_place, inputs)
        pods.finish(self.job, pod, avoided_nodes)
        return pod

    def manifest(self, pod: PodDraft) -> Object:
        parts = {"apiVersion": "v1", "kind": "Pod", "metadata": pod.metadata, "spec": pod.spec}
        return owned(self.job, parts)

    @cached_property
    def objects(self) -> list[SideObject]:
        """The objects beside the pods, in the order in which they are created."""
        found = [
            *volumes.claims(self.job),
            *supervision.objects(self.job),
            *launch.objects(self.job),
        ]
        for name, plugin in self._plugins.items():
            try:
                found += plugin.objects()
            except Exception as error:
                raise InvalidJob(_crash(name, error)) from error
        return [replace(side, manifest=owned(self.job, side.manifest)) for side in found]

    def render(self, gang: str | None = None) -> Iterator[Object]:
        """Every object of the first attempt, less generated data such as keys.

        With `gang`, a value of `--gang`, that includes what scheduling and admission need.
        """
        job = self.job
        groups = first_groups(job, gang) if gang else Groups()
        yield from (owned(job, group) for group in groups.wanted)
        yield from (side.manifest for side in self.objects)
        for task in job.tasks.values():
            for pod in (self.draft(task.name, index) for index in range(task.replicas)):
                groups.join(pod)
                yield self.manifest(pod)

    def _servers(self) -> Iterator[str]:
        for name, plugin in self._plugins.items():
            try:
                yield from plugin.servers()
            except Exception as error:
                self.mistakes.append(_crash(name, error))

    @cached_property
    def _tasks_left_out(self) -> list[Mistake]:
        return list(launch.tasks_left_out(self.job, lambda task: self.draft(task, 0)))

    def _ask_plugins(self, ask: Callable[[Plugin], Iterable[str]]) -> Iterator[Mistake]:
        for name, plugin in self._plugins.items():
            try:
                yield from (Mistake(("spec", "plugins", name), text) for text in ask(plugin))
            except Exception as error:
                yield _crash(name, error)


def _crash(plugin: str, error: Exception) -> Mistake:
    """Turn a plugin's exception into this job's mistake, so that it harms no other job."""
    return Mistake(("spec", "plugins", plugin), f"the plugin raised {error!r}")
