"""The chart and `gpujob install`, with no cluster."""

import runpy
from importlib.metadata import version

import msgspec
import pytest
import yaml

from gpujob.install import Values, objects, read_values
from tests.install.helpers import gpujob, run_helm
from tests.support.operator_tools import CHART

EVERYTHING = {
    "image": "example/gpujob@sha256:" + "0" * 64,
    "imagePullPolicy": "Never",
    "imagePullSecrets": [{"name": "pull"}],
    "replicas": 0,
    "kinds": ["volcano", "gpujob"],
    "gang": "kai",
    "gpuResources": ["example.com/tpu", "example.com/npu"],
    "destinations": {"team": "https://example.com/a?b={{c}}", "1": "http://example.com"},
    "watchNamespace": "123",
    "crd": False,
    "clusterRole": False,
    "extraRules": [{"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]}],
    "command": ["python", "-m", "gpujob"],
    "extraArgs": ["--lease-duration", "30"],
    "env": [{"name": "A", "value": "no: {{ template }}\nat all"}],
    "extraVolumes": [{"name": "tmp", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    "resources": {"limits": {"memory": "1Gi"}, "requests": {"cpu": None}},
    "podSecurityContext": {"runAsUser": 1000680000, "runAsGroup": None},
    "priorityClassName": "high",
    "nodeSelector": {"pool": "true"},
    "tolerations": [{"operator": "Exists"}],
}
CASES = {
    "defaults": {},
    "one namespace": {"watchNamespace": "team", "kinds": ["volcano"], "gang": "none"},
    "everything": EVERYTHING,
}


def by_identity(text):
    documents = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {
        (d["kind"], d["metadata"].get("namespace"), d["metadata"]["name"]): d for d in documents
    }


@pytest.fixture
def values_file(tmp_path, values):
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    return tmp_path / "values.yaml"


def test_the_generated_files_are_current():
    generated = runpy.run_path(CHART.parents[1] / "scripts" / "generate_chart.py")["generated"]()
    stale = [name for name, text in generated.items() if (CHART / name).read_text() != text]
    assert not stale, "run: python scripts/generate_chart.py"


def test_the_chart_has_the_defaults_and_the_version_of_the_package():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert defaults == msgspec.to_builtins(Values())
    assert defaults.keys() == EVERYTHING.keys()
    assert chart["appVersion"] == defaults["image"].partition(":")[2] == version("gpujob")


@pytest.mark.cluster
def test_helm_finds_no_fault(tmp_path):
    assert "0 chart(s) failed" in run_helm(tmp_path, "lint", "--strict", CHART).stdout


@pytest.mark.cluster
@pytest.mark.parametrize("values", CASES.values(), ids=CASES)
def test_the_command_and_the_chart_give_the_same_objects(values_file, tmp_path):
    rendered = run_helm(tmp_path, "template", "any", CHART, "-n", "456", "-f", values_file)
    flags = ("-n", "456", "-f", CHART / "values.yaml", "-f", values_file, "--dry-run")
    printed = by_identity(gpujob("install", *flags).stdout)
    del printed["Namespace", None, "456"]  # Helm has --create-namespace.
    assert printed == by_identity(rendered.stdout)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("values", "mention"),
    [
        ({"replica": 1}, "replica"),
        ({"gang": "mob"}, "gang"),
        ({"gpuResources": ["two words"]}, "gpuResources"),
        ({"kinds": []}, "kinds"),
        ({"watchNamespace": "*"}, "watchNamespace"),
        ({"clusterRole": False}, "needs a namespace to watch"),
    ],
)
def test_the_command_and_the_chart_both_refuse_bad_values(values_file, mention, tmp_path):
    rendered = run_helm(tmp_path, "template", CHART, "-f", values_file, check=False)
    printed = gpujob("install", "-f", values_file, "--dry-run")
    assert (rendered.returncode, printed.exit_code) == (1, 1)
    assert mention in rendered.stderr
    assert mention in printed.stderr


@pytest.mark.parametrize("values", [{"image": "from/file", "replicas": 5}])
def test_flags_override_the_file(values_file):
    printed = gpujob("install", "-f", values_file, "--image=from/flag", "--no-crd", "-o", "yaml")
    documents = by_identity(printed.stdout)
    spec = documents["Deployment", "gpujob-system", "gpujob-controller"]["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (
        5,
        "from/flag",
    )
    assert "CustomResourceDefinition" not in {kind for kind, _, _ in documents}


def test_no_rule_has_a_wildcard_or_lists_secrets():
    everything = objects(read_values({"kinds": ["gpujob", "volcano"]}), "home")
    rules = [rule for manifest in everything for rule in manifest.get("rules", ())]
    assert not [rule for rule in rules if "*" in str(rule)]
    on_secrets = {
        verb for rule in rules if "secrets" in rule["resources"] for verb in rule["verbs"]
    }
    assert on_secrets == {"get", "create", "patch", "delete"}
