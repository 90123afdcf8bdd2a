"""A module that the standby has imported ahead is as the script's own import would have made it."""

import os

import pytest

from tests.inpod.attempts import SAY, attempt, facts
from tests.inpod.pods import free_port

AHEAD = "import os\nMODE = os.environ.get('MODE')\n"
BEGIN = f"import os, sys\nwas_warm = 'ahead' in sys.modules\nprint('began')\n{SAY}"
END = "\nsay(ahead.MODE, was_warm)\nsys.exit(1)"


def torchrun(*words):
    place = "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"
    return "torchrun", *place, *words


@pytest.mark.parametrize(
    "middle",
    [
        "os.environ['MODE'] = 'own'\nimport ahead",
        "os.environ.setdefault('MODE', 'own')\nfrom ahead import MODE\nimport ahead",
        "import importlib\nos.environ.update(MODE='own')\nahead = importlib.import_module('ahead')",
        "from lab import settings\nimport ahead",
        "def main():\n    os.environ['MODE'] = 'own'\n    import user\nmain()\nimport ahead",
    ],
)
def test_a_variable_that_the_script_sets_first_takes_effect(start_pod, middle):
    files = {"ahead.py": AHEAD, "user.py": "import ahead", "train.py": BEGIN + middle + END}
    files["lab/settings.py"] = "import os\nos.environ['MODE'] = 'own'"
    pod = start_pod(files, preload=["ahead"])
    assert [facts(pod, n) for n in range(3)] == [[["own", n > 0]] for n in range(3)]
    assert pod.log.count("began") == 3


def test_a_variable_that_a_library_sets_takes_effect_by_starting_again(start_pod, tmp_path):
    files = {"ahead.py": AHEAD, "train.py": f"{BEGIN}import library, ahead{END}"}
    files["../site/library.py"] = "import os\nos.environ['MODE'] = 'own'"
    pod = start_pod(files, preload=["ahead"], env={"PYTHONPATH": str(tmp_path / "site")})
    assert [facts(pod, n) for n in range(2)] == [[["own", False]], [["own", True]]]
    assert pod.log.count("it changed MODE before it imported ahead") == 1


def test_a_variable_that_differs_in_each_attempt_takes_effect_in_each(start_pod):
    middle = "os.environ['MODE'] = os.environ['GPUJOB_ATTEMPT']\nimport ahead"
    pod = start_pod({"ahead.py": AHEAD, "train.py": BEGIN + middle + END}, preload=["ahead"])
    assert [facts(pod, n)[0][0] for n in range(3)] == ["0", "1", "2"]


def test_a_variable_set_after_the_import_has_no_effect_and_costs_no_warm_start(start_pod):
    middle = "import ahead\nos.environ['MODE'] = 'late'\nimport ahead"
    pod = start_pod({"ahead.py": AHEAD, "train.py": BEGIN + middle + END}, preload=["ahead"])
    assert [facts(pod, n) for n in range(2)] == [[[None, True]]] * 2


def test_what_an_import_sets_appears_when_the_script_imports_it(start_pod):
    middle = "before = os.getenv('SET')\nimport ahead\nahead.MODE = [before, os.getenv('SET')]"
    files = {"ahead.py": "import os\nos.environ['SET'] = '1'", "train.py": BEGIN + middle + END}
    assert facts(start_pod(files, preload=["ahead"]), 0) == [[[None, "1"], True]]


def test_a_script_that_is_under_way_imports_again_and_does_not_begin_again(start_pod):
    middle = "import first\nos.environ['MODE'] = 'own'\nimport ahead"
    files = {"first.py": "", "ahead.py": AHEAD, "train.py": BEGIN + middle + END}
    pod = start_pod(files, preload=["first", "ahead"])
    assert [facts(pod, n)[0][0] for n in range(2)] == ["own", "own"]
    assert pod.log.count("began") == 2


def test_a_package_that_the_script_puts_first_on_its_path_wins(start_pod):
    middle = "sys.path.insert(0, 'vendor')\nimport ahead"
    files = {"ahead.py": AHEAD, "vendor/ahead.py": "MODE = 'own'", "train.py": BEGIN + middle + END}
    pod = start_pod(files, preload=["ahead"])
    assert [facts(pod, n) for n in range(2)] == [[["own", False]]] * 2


@pytest.mark.parametrize(
    "ahead",
    [
        "for name in os.environ: pass\nMODE = os.environ.get('SIZE')",
        "MODE = dict(os.environ).get('SIZE')",
        "MODE = next((v for k, v in os.environ.items() if k.endswith('SIZE')), None)",
        "import subprocess\nsubprocess.list2cmdline(os.environ)\nMODE = os.getenv('SIZE')",
        "from tqdm.utils import envwrap\nMODE = envwrap('app')(lambda size='': size)() or None",
        "MODE = (os.environb.get(b'SIZE') or b'').decode() or None",
    ],
)
def test_a_module_sees_its_own_attempts_variables_however_it_reads_them(start_pod, ahead):
    files = {"ahead.py": f"import os\n{ahead}", "train.py": f"{BEGIN}import ahead{END}"}
    pod = start_pod(files, preload=["ahead"])

    def sizes(n):
        return [["SIZE", str(n)], ["APP_SIZE", str(n)]]

    assert facts(pod, 0)[0][0] is None
    assert [facts(pod, n, env=sizes(n))[0][0] for n in (1, 2)] == ["1", "2"]
    assert pod.log.count("`preload` again: ") == 2


@pytest.mark.parametrize(
    ("reading", "variable"),
    [
        ("import tqdm\nMODE = tqdm.tqdm(file=open(os.devnull, 'w')).unit", "TQDM_UNIT"),
        ("import fsspec\nMODE = fsspec.config.conf.get('s3', {}).get('key')", "FSSPEC_S3_KEY"),
    ],
    ids=["tqdm", "fsspec"],
)
def test_a_library_that_searches_all_variables_is_imported_again_only_for_its_own(
    start_pod, reading, variable
):
    library = reading.split()[1]
    script = f"import os\n{SAY}{reading}\nimport ahead\nsay(MODE, ahead.PID)\nexit(1)"
    files = {"ahead.py": f"import os, {library}\nPID = os.getpid()", "train.py": script}
    pod = start_pod(files, preload=[library, "ahead"])
    [[_, standby]] = facts(pod, 0)
    assert facts(pod, 1)[0][1] == standby
    assert facts(pod, 2, env=[[variable, "own"]])[0][0] == "own"
    assert (
        pod.log.count("`preload` again") == pod.log.count(f"again: they depend on {variable}") == 1
    )


@pytest.mark.parametrize(
    "ahead",
    [
        "import random\nrandom.seed(1)\ndraw = random.random",
        "import numpy\nnumpy.random.seed(1)\ndraw = numpy.random.random",
        "file = open('train.py', 'rb', buffering=0)\ndraw = lambda: str(file.read(3))",
    ],
)
def test_a_seed_or_an_open_file_of_an_import_is_each_attempts_own(start_pod, ahead):
    script = f"{SAY}import ahead\nsay(ahead.draw())\nexit(1)"
    pod = start_pod({"ahead.py": ahead, "train.py": script}, preload=["ahead"])
    assert facts(pod, 0) == facts(pod, 1)


def test_a_failed_import_shows_no_frame_of_the_standby(start_pod):
    script = "try: import missing\nexcept ImportError as error: raise ValueError from error"
    lines = attempt(start_pod({"ahead.py": "", "train.py": script}, preload=["ahead"]), 0)
    assert [line.rpartition("/")[2] for line in lines if "File" in line] == [
        f'train.py", line {number}, in <module>' for number in (1, 2)
    ]


@pytest.mark.torch
@pytest.mark.slow
def test_each_of_torchruns_workers_sees_its_own_rank_in_a_preloaded_module(start_pod, tmp_path):
    ahead = "import os\nfor name in os.environ: pass\nMODE = os.environ.get('RANK')"
    files = {"ahead.py": ahead, "train.py": f"{SAY}import ahead\nsay(ahead.MODE)"}
    env = {"RANK": "0", "PYTHONPATH": str(tmp_path / "code")}
    pod = start_pod(files, *torchrun("train.py"), preload=["ahead"], env=env)
    assert pod.process.wait() == 0
    assert sorted(line for line in pod.log.splitlines() if "facts" in line) == [
        f'facts ["{rank}"]' for rank in "01"
    ]
    assert pod.log.count("`preload` again: ahead read every variable") == 2


@pytest.mark.torch
@pytest.mark.slow
def test_a_lone_worker_starts_warm_once_torchrun_has_counted_one_device(start_pod):
    """The standby has networkx too, which PyTorch's compiler imports."""
    script = f"""{SAY}
import os, sys
say("torch" in sys.modules, os.getenv("OMP_NUM_THREADS"))
sys.exit(1)
"""
    command = "torchrun", "--standalone", "--nproc-per-node=cpu", "train.py"
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        pod = start_pod({"train.py": script}, *command, preload=["torch", "networkx"])
    finally:
        os.sched_setaffinity(0, cpus)
    assert [facts(pod, n) for n in range(2)] == [[[False, None]], [[True, None]]]


SETTINGS = f"""{SAY}
import os, pathlib, sys, time
warm = ["torch" in sys.modules, "torch._dynamo" in sys.modules]
os.environ.update(OMP_NUM_THREADS="2", TORCH_LOGS="+dynamo", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
os.environ["TORCH_COMPILE_DISABLE"] = "1"
import torch
LATE
import logging, torch._dynamo
tf32, level = torch.backends.cuda.matmul.allow_tf32, logging.getLogger("torch._dynamo").level
config = torch._dynamo.config
say([torch.get_num_threads(), tf32, level, config.disable, config.verbose], warm)
done = pathlib.Path("../done", os.environ["GPUJOB_ATTEMPT"], str(os.getpid()))
done.mkdir(parents=True)
while len(os.listdir(done.parent)) < int(os.getenv("LOCAL_WORLD_SIZE", 1)):
    time.sleep(0.01)
sys.exit(1)
"""


@pytest.mark.torch
@pytest.mark.slow
def test_pytorchs_settings_take_effect_under_torchrun_and_later_attempts_are_warm(start_pod):
    files = {"train.py": SETTINGS.replace("LATE", "")}
    pod = start_pod(files, *torchrun("train.py"), preload=["torch"])
    cold, *later = (facts(pod, n) for n in range(3))
    settings = cold[0][0]
    assert (cold, settings[1:]) == ([[settings, [False, False]]] * 2, [True, 10, True, False])
    assert later == [[[settings, [True, False]]] * 2, [[settings, [True, True]]] * 2]


@pytest.mark.torch
@pytest.mark.slow
def test_a_setting_for_the_compiler_takes_effect_though_it_follows_import_torch(start_pod):
    script = f"""{SAY}
import os, sys
was_warm = "torch" in sys.modules
import torch
os.environ["TORCH_COMPILE_DISABLE"] = "1"
import torch._dynamo
say(torch._dynamo.config.disable, was_warm)
sys.exit(1)
"""
    pod = start_pod({"train.py": script}, preload=["torch"])
    assert [facts(pod, n) for n in range(2)] == [[[True, True]]] * 2
