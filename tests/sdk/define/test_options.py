"""Every option has all its parts: a field, a flag, a key in the settings and a rule under rerun."""

import inspect
import json
import subprocess
import sys
from functools import reduce

import msgspec
import pytest

import gpujob
from gpujob.api.types.spec import Editable, ShortForm, Spec, fields_marked
from gpujob.api.validation.schema import job_schema
from gpujob.cli.commands.rerun import rerun
from gpujob.sdk import job_options
from tests.support.commands import invoke

# For each option, two values: as the flag takes each, and as the argument does.
EXAMPLES = {
    "name": ("a", "b"),
    "image": ("a", "b"),
    "code": ("one", "two"),
    "setup": ("make a", "make b"),
    "keep_entrypoint": (True, False),
    "stdin": (True, False),
    "tty": (True, False),
    "workdir": ("/a", "/b"),
    "plugins": (("env", ["env"]), ("svc", ["svc"])),
    "labels": (("a=1", {"a": "1"}), ("b=2", {"b": "2"})),
    "replicas": (2, 3),
    "gpus": (2, 3),
    "gpu_resource": ("amd.com/gpu", "habana.ai/gaudi"),
    "gpu_claim": ("a", "b.example"),
    "resource": (("rdma/a=1", {"rdma/a": 1}), ("hugepages-2Mi=1Gi", {"hugepages-2Mi": "1Gi"})),
    "annotation": (("a=1", {"a": "1"}), ("b=[1, 2]", {"b": "[1, 2]"})),
    "capability": ("IPC_LOCK", "cap_sys_ptrace"),
    "ttl": ("7d", "90"),
    "cpu": ("2", "500m"),
    "memory": ("1Gi", "2Gi"),
    "env": (("A=1", {"A": "1"}), ("B=2", {"B": "2"})),
    "secret_env": ("A", "B"),
    "env_file": ("one/vars", "two/vars"),
    "secret": ("a", "b"),
    "volume": ("a:/a", "b:/b"),
    "outputs": ("a", "b"),
    "no_outputs": (True, False),
    "max_retry": (1, 2),
    "restart_in_place": (True, False),
    "preload": ("a", "b"),
    "notify": ("team", "ops"),
    "spares": (1, 2),
    "min_replicas": (1, 1),
    "peer_timeout": ("5s", "1m"),
    "hold_on_failure": ("15m", "1h"),
    "stall_timeout": ("1m", "2d"),
    "idle_timeout": ("2h", "1d"),
    "deadline": ("1m", "2d"),
    "stop_signal": ("usr1", "SIGINT"),
    "stop_grace": ("1m", "90"),
    "after": ("a", "b"),
    "queue": ("a", "b"),
    "priority_class": ("a", "b"),
    "node_selector": (("a=1", {"a": "1"}), ("b=2", {"b": "2"})),
    "toleration": ("a", "b=1:NoSchedule"),
    "runtime_class": ("a", "b"),
    "service_account": ("a", "b"),
    "image_pull_secret": ("a", "b"),
    "run_as_user": (1000, 0),
}
# The fields that only a manifest or a keyword of the SDK sets.
WITHOUT_A_FLAG = {
    "dev",
    *("tasks", "podLabels", "policies", "minAvailable", "minSuccess"),
    *("maxDisruptions", "scheduling", "schedulerName"),
    *("networkTopology", "suspend", "request", "run", "firstCommand", "setupRun"),
}
each_option = pytest.mark.parametrize("option", job_options(), ids=lambda option: option.name)
pytestmark = pytest.mark.filterwarnings("ignore:.*has no effect")


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    root = folder({"one/vars": "A=1", "two/vars": "B=2"})
    monkeypatch.chdir(root)
    monkeypatch.setenv("A", "1")
    monkeypatch.setenv("B", "2")
    monkeypatch.setattr("secrets.token_hex", lambda _: "0")  # The names of Secrets are random.
    return root


def example(option, number):
    given = EXAMPLES[option.name][number]
    return given if isinstance(given, tuple) else (given, given)


def made(option, number, **more):
    return gpujob.job(["true"], **{"image": "i", option.name: example(option, number)[1]}, **more)


def document(job):
    return json.loads(msgspec.json.encode(job))


def field(option, job):
    return reduce(lambda holder, step: (holder or {}).get(step), option.path, document(job))


def test_every_argument_of_job_is_an_option_with_examples():
    arguments = {*inspect.signature(gpujob.job).parameters}
    declared = {option.name for option in job_options()}
    assert (
        arguments - {"command", "args", "like", "unset", "resume", "spec"}
        == declared
        == EXAMPLES.keys()
    )


def test_every_field_of_the_spec_has_a_flag_or_is_known_to_lack_one():
    with_flags = {option.path[1] for option in job_options() if option.path[0] == "spec"}
    with_flags |= {"command", "concurrency"}  # After `--`, and --max-parallel.
    assert {*Spec.__struct_encode_fields__} - with_flags == WITHOUT_A_FLAG


def test_every_field_of_the_spec_says_when_it_may_change_and_where_it_goes():
    assert sorted(n for when in Editable for n in fields_marked(when)) == sorted(
        Spec.__struct_encode_fields__
    )
    properties = job_schema()["properties"]["spec"]["properties"]
    described = {n for n, p in properties.items() if p["description"].startswith("Short form: ")}
    assert described == {*fields_marked(*ShortForm)}


@each_option
def test_the_argument_the_flag_and_the_setting_make_the_same_job(option, project):
    def dry_run(*flags):
        ran = invoke(project / "none", "run", "--dry-run", "-ojson", "--image=i", *flags, "true")
        assert ran.exit_code == 0, ran.stderr
        return json.loads(ran.stdout)

    word, value = example(option, 0)
    job = made(option, 0)
    assert field(option, job) not in (None, field(option, gpujob.job(["true"], image="i")))
    keyword = {"image": "i"} | {option.flag.replace("-", "_"): value}
    assert gpujob.job(["true"], **keyword) == job
    assert dry_run(f"--{option.flag}" + ("" if word is True else f"={word}")) == document(job)
    if option.name != "image":
        (project / "pyproject.toml").write_text(f"tool.gpujob.{option.flag} = {json.dumps(word)}")
        assert dry_run() == document(job)


@each_option
def test_a_rerun_inherits_each_option_and_a_new_value_follows_its_rule(option):
    old = made(option, 0)
    assert gpujob.job(like=old) == old
    new, alone = made(option, 1, like=old), made(option, 1)
    before, given = field(option, old), field(option, alone)
    if option.rerun.adds:
        assert field(option, new) == (before | given if isinstance(given, dict) else before + given)
    else:
        assert new == alone
    assert {other.rerun for other in job_options() if other.field == option.field} == {option.rerun}
    assert f"--{option.flag}" in [flag for parameter in rerun.params for flag in parameter.opts]


@each_option
def test_each_option_but_the_image_can_be_cleared(option):
    old, plain = made(option, 0), gpujob.job(["true"], image="i")
    if "spec.recovery.mode" in option.implies(1):  # The job still restarts in place.
        plain = gpujob.job(["true"], image="i", restart_in_place=True)
    if option.name == "image":
        with pytest.raises(gpujob.InvalidJob, match=r"spec\.image: required"):
            gpujob.job(like=old, unset="image")
        return
    expected = document(plain)["spec"]
    if option.name == "replicas":
        del expected["replicas"]  # It is 1 by default.
    cleared = [gpujob.job(like=old, unset=option.flag)]
    if option.form == "text" or option.rerun.adds:
        empty = {"text": "", "pairs": {}}.get(option.form, [])
        cleared.append(gpujob.job(like=old, **{option.name: empty}))
    for job in cleared:
        assert (document(job)["spec"], job.metadata.labels, job.name) == (expected, {}, "")


@each_option
def test_help_describes_each_option_under_its_heading(option, project):
    shown = invoke(project / "none", "run", "--help").stdout
    parts = (shown.partition(f"\n{title}:\n")[2] for title in ("Most used", option.section))
    assert any(f" --{option.flag} " in part.split("\n\n")[0] for part in parts)
    assert f"`{option.name}`: {option.help}" in gpujob.job.__doc__


def test_the_help_of_run_loads_no_client_and_no_plugin():
    command = [sys.executable, "-X", "importtime", "-m", "gpujob", "run", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert {"aiohttp", "asyncio", "yaml", "dotenv", "gpujob.manifests"}.isdisjoint(imports)


@pytest.mark.parametrize("word", ["hf_s3cret", "TOKEN=hf_s3cret", "sk-s3cret"])
def test_a_value_given_for_a_name_is_not_repeated(word):
    with pytest.raises(gpujob.InvalidJob, match="export its value") as refused:
        gpujob.job(["true"], secret_env=word)
    assert "s3cret" not in str(refused.value)
