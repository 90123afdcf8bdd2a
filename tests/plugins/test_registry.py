import itertools
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from gpujob.api.validation.document import parse_job
from gpujob.api.validation.plugin_names import WITH_SERVICE
from gpujob.manifests import JobManifests
from gpujob.plugins import registry
from tests.plugins.jobs import Rendered, manifests, mistakes, task

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
EVERY_ROLE = [task("master"), task("head"), task("worker", 2)]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package with entry points on the path, as pip would."""

    def install(entry_points, source=""):
        metadata = tmp_path / "theirs-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: theirs\nVersion: 1\n")
        lines = [f"{name} = {target}" for name, target in entry_points.items()]
        (metadata / "entry_points.txt").write_text("\n".join(["[gpujob.plugins]", *lines]))
        (tmp_path / "theirs.py").write_text(f"from gpujob.plugins import *\n{source}")
        monkeypatch.syspath_prepend(tmp_path)
        registry._installed.cache_clear()

    yield install
    sys.modules.pop("theirs", None)
    registry._installed.cache_clear()


@pytest.mark.parametrize(
    ("name", "loaded", "fixes_membership"),
    [
        ("env", ["env"], False),
        ("svc", ["svc"], False),
        ("ssh", ["ssh"], False),
        ("hcclrank", ["hcclrank"], False),
        ("mpi", ["svc", "ssh", "mpi"], False),
        ("ray", ["svc", "ray"], False),
        ("pytorch", ["svc", "pytorch"], True),
        ("tensorflow", ["svc", "tensorflow"], True),
        ("jax", ["svc", "jax"], True),
    ],
)
def test_a_plugin_loads_those_that_it_implies_and_says_if_it_fixes_membership(
    name, loaded, fixes_membership
):
    job = Rendered({name: []}, *EVERY_ROLE).manifests.job
    assert list(registry.load_plugins(job)) == loaded
    assert job.fixed_membership == fixes_membership


@pytest.mark.parametrize("name", ["pytorch", "tensorflow", "jax"])
def test_scaling_replaces_pods_that_were_told_the_size(name):
    small, large = (manifests({name: []}, task("worker", count)).job for count in (2, 3))
    assert small.pod_revision != large.pod_revision


def test_the_names_that_the_api_knows_are_up_to_date():
    script = runpy.run_path(EXAMPLE.parents[1] / "scripts" / "generate_built_in_plugins.py")
    assert script["TARGET"].read_text() == script["text"](), "run: make generate"


@pytest.mark.parametrize("name", WITH_SERVICE)
def test_the_api_asks_for_a_services_name_only_where_one_is_made(name):
    assert "Service" in Rendered({name: []}, *EVERY_ROLE).kinds()


def test_the_order_of_names_changes_nothing():
    renders = [
        list(Rendered({name: [] for name in names}).manifests.render())
        for names in itertools.permutations(["hcclrank", "pytorch", "env", "mpi"])
    ]
    assert all(render == renders[0] for render in renders)


def test_every_mistake_is_reported_at_its_place():
    assert mistakes({"pytroch": [], "svc": ["--inject-hosts-env", "-x"], "env": ["--a=b"]}) == [
        "spec.plugins.env[0]: unknown argument --a; the plugin takes none",
        "spec.plugins.svc[1]: unknown argument --x; the plugin takes "
        "--publish-not-ready-addresses, --disable-network-policy, --inject-hosts-env, "
        "--host-lists, --open-port, --private-port",
        "spec.plugins.pytroch: unknown plugin; did you mean pytorch?",
    ]


def test_a_name_like_no_other_gets_the_list():
    (mistake,) = mistakes({"zzz": []})
    assert mistake.endswith(
        "there are batch, env, hcclrank, jax, jobset, kubeflow, mpi, mpijob, pytorch, ray, ssh, "
        "svc, tensorflow"
    )


def test_built_in_names_never_look_at_entry_points(install):
    install({"pytorch": "theirs:Missing"})
    assert Rendered({"pytorch": []}).env("master")["RANK"] == "0"
    assert registry._installed.cache_info().misses == 0


def test_the_example_plugin_works_through_its_entry_point(install, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(project["entry-points"]["gpujob.plugins"])
    monkeypatch.syspath_prepend(EXAMPLE)
    example = JobManifests(parse_job(yaml.safe_load((EXAMPLE / "job.yaml").read_text())))
    assert example.mistakes == []
    env = example.draft("worker", 1).containers[0]["env"]
    assert {"name": "NCCL_DEBUG", "value": "INFO"} in env
    assert {"name": "NCCL_SOCKET_IFNAME", "value": "eth0"} in env
    assert mistakes({"nccl": ["--debug=LOUD"], "ncl": []}) == [
        'spec.plugins.nccl[0]: --debug: "LOUD" is not one of INFO, TRACE, VERSION, WARN',
        "spec.plugins.ncl: unknown plugin; did you mean nccl?",
    ]


def test_third_parties_edit_last_by_name_and_may_imply(install):
    source = """
class Own(Options, frozen=True):
    text: str = ""

class Mark(Plugin):
    options: Own

    def implies(self):
        return {"svc": ["--disable-network-policy"]}

    def edit(self, pod):
        set_env(pod.containers, {"MARK": f"{self.options.text} {pod.spec['subdomain']}"})
"""
    install({"a": "theirs:Mark", "b": "theirs:Mark"}, source)
    job = Rendered({"b": ["--text=$(GPUJOB_NAME) $$"], "a": ["--text=first"]})
    assert job.env("master")["MARK"] == "$(GPUJOB_NAME) $$ demo"
    assert job.kinds() == ["Service", "ConfigMap"]
    assert mistakes({"a": []}, name="de.mo")[0].startswith("spec.plugins.svc: the job's name must")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("", "AttributeError"),
        ("It = 5", "theirs:It is not a subclass of gpujob.plugins.Plugin"),
        ("class It(Plugin):\n def __init__(self): ...", "TypeError"),
        ("class It(Plugin):\n def implies(self): return {'x': []}", "x, which is not built in"),
        ("class It(Plugin):\n def implies(self): return {'env': ['-x']}", "as implied: unknown"),
    ],
)
def test_a_broken_third_party_is_a_mistake_on_its_own_jobs_only(install, source, cause):
    install({"broken": "theirs:It"}, source)
    (mistake,) = mistakes({"broken": []})
    assert cause in mistake
    assert mistakes({"svc": []}) == []
