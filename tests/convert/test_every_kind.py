"""What holds for every kind: nothing is lost, nothing crashes, and the API server agrees."""

import copy
import json

import pytest
import yaml

import gpujob
from gpujob.api.model import InvalidJob
from gpujob.files import FileError, jobs, read_jobs
from gpujob.kube import Resource
from tests.convert.support import MANIFESTS, documents, original
from tests.support.commands import eventually, invoke
from tests.support.corpus import corpus_files
from tests.support.stand_in_crd import stand_in

OURS = [pytest.param(file, id=file.stem) for file in sorted(MANIFESTS.iterdir())]


def places(owner, path=()):
    for step, value in owner.items() if isinstance(owner, dict) else enumerate(owner):
        yield (*path, step)
        if isinstance(value, dict | list):
            yield from places(value, (*path, step))


def changed_everywhere(name, change):
    """Converts once for each place in the job and its runtime, and yields the mistakes."""
    both = json.loads(json.dumps([original(name), documents(name)[-1]]))
    for path in places(both if name == "trainjob" else both[:1]):
        owner = objects = copy.deepcopy(both)
        for step in path[:-1]:
            owner = owner[step]
        if len(path) > 1 and change(owner, path[-1]):
            before = copy.deepcopy(objects)
            try:
                yield path, jobs.load(objects[0], lambda *_, found=objects[1]: found)[2]
            except InvalidJob as invalid:
                yield path, invalid.mistakes
            assert objects == before


@pytest.mark.parametrize("file", OURS)
def test_a_field_that_no_converter_knows_is_named(file):
    def add(owner, step):
        if isinstance(owner[step], dict):
            owner[step]["surprise"] = [1]
        return isinstance(owner[step], dict)

    for path, remarks in changed_everywhere(file.stem, add):
        assert any(remark.path[-len(path) :] == (*path[1:], "surprise") for remark in remarks), path


@pytest.mark.parametrize("value", [None, True, -1, "", [None], {}], ids=repr)
@pytest.mark.parametrize("file", OURS)
def test_a_value_of_any_shape_gets_a_verdict(file, value):
    def put(owner, step):
        owner[step] = copy.deepcopy(value)
        return True

    verdicts = [remarks for _, remarks in changed_everywhere(file.stem, put)]
    assert any(verdicts)


@pytest.mark.parametrize("file", [*OURS, *corpus_files("peers", "*.yaml")])
def test_the_server_accepts_the_job_and_all_that_it_makes(server, control_plane, namespace, file):
    (loaded,) = read_jobs([file])
    assert not [warning for warning in loaded.warnings if ".policies[" in warning]
    loaded.document["metadata"].pop("namespace", None)
    assert server.on_create(loaded.document) == {}
    made = list(gpujob.render(jobs.load(loaded.document)[0], namespace=namespace))
    for item in made:
        item["metadata"].pop("ownerReferences", None)  # The job was never stored.
    control_plane.kubectl("create", "--dry-run=server", "-f-", stdin=yaml.safe_dump_all(made))


def test_convert_passes_other_objects_through_and_validate_names_them(tmp_path):
    arguments = ("-f", str(MANIFESTS / "job.yaml"), "-f", str(MANIFESTS / "trainjob.yaml"))
    result = invoke(tmp_path / "absent", "convert", *arguments)
    service, *converted = yaml.safe_load_all(result.stdout)
    assert (service, result.stderr) == (documents("job")[0], "")
    assert [job["kind"] for job in converted] == ["GpuJob", "GpuJob"]
    assert "skipped Service ranks" in invoke(tmp_path / "absent", "validate", *arguments).stderr


def test_a_service_that_selects_volcanos_labels_is_named(tmp_path):
    service = documents("job")[0]
    service["spec"]["selector"] = {"volcano.sh/job-name": "ranks"}
    text = yaml.safe_dump_all([service, original("job")])
    result = invoke(tmp_path / "absent", "convert", "-f-", stdin=text)
    assert "lack volcano.sh/job-name; they have the label gpucloud.dev/job" in result.stderr


def test_a_mistake_in_a_runtime_points_into_its_own_file(tmp_path):
    job, runtime = (MANIFESTS / "trainjob.yaml").read_text().split("---\n")
    (tmp_path / "job.yaml").write_text(job)
    (tmp_path / "runtime.yaml").write_text(runtime.replace("numNodes: 1", "numNode: 1"))
    with pytest.raises(FileError, match=r"runtime.yaml:7: spec.mlPolicy.numNode: .* numNodes\?$"):
        read_jobs([tmp_path])


def test_only_the_stock_runtime_is_assumed_and_with_a_warning(tmp_path):
    job = (MANIFESTS / "trainjob.yaml").read_text().split("---\n")[0]
    result = invoke(tmp_path / "absent", "validate", "-f-", stdin=job)
    assert ":7: spec.runtimeRef.name: not in the input or the cluster" in result.stderr
    assert result.exit_code != 0
    stock = job.replace("name: torch", "name: torch-distributed")
    result = invoke(tmp_path / "absent", "validate", "-f-", stdin=stock)
    assert (result.exit_code, "stock runtime is assumed" in result.stderr) == (0, True)


def test_a_runtime_comes_from_the_cluster(control_plane, namespace):
    job, runtime = documents("trainjob")
    job["spec"]["runtimeRef"]["kind"] = runtime["kind"] = "TrainingRuntime"
    definition = stand_in(
        Resource("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes")
    )
    control_plane.kubectl("apply", "-f-", stdin=json.dumps(definition))
    create = ("create", "-n", namespace, "-f-")
    eventually(
        lambda: control_plane.kubectl(*create, stdin=json.dumps(runtime), check=False).stdout
    )

    result = invoke(
        control_plane.kubeconfig, "render", "-n", namespace, "-f-", stdin=json.dumps(job)
    )
    assert "image: example/torch:1" in result.stdout
    with gpujob.Client(kubeconfig=control_plane.kubeconfig, namespace=namespace) as client:
        (task,) = client.submit(job, dry_run=True).spec.tasks
    assert (task.replicas, task.template["spec"]["containers"][0]["image"]) == (
        2,
        "example/torch:1",
    )
