"""How a job restarts changes only its speed.

The same job runs three times side by side: with new pods, in place, and in place with a warm
standby. Every rank of every attempt must see the same, and the jobs must end alike.
"""

import importlib.util
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import pytest

import gpujob
from gpujob.api.names import LOG_EXCERPTS_ANNOTATION
from tests.support.commands import User, eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:this ends attempt"),
    pytest.mark.filterwarnings("ignore:job gets new pods"),
    pytest.mark.sandbox("the same paths in every pod, and a /dev/shm of each pod's own"),
]

FEATURES = ("code", "setup", "secrets", "function", "private", "stop", "stall", "scale", "replace")
FEATURES += ("edit",)  # It brings code along, and the restart that `stop` has.
# With the set of all, these five have every two features both on, both off, and each without the
# other: a feature is in two of them, and no other feature is in the same two.
PAIRWISE = [
    {name for name, pair in zip(FEATURES, combinations(range(5), 2), strict=False) if row in pair}
    for row in range(5)
]
SETUP = """
export MADE=made; umask 027; ulimit -S -n 999; echo made > $TMPDIR/made.txt
[ -z "$GPUJOB_CODE" ] || { echo set up >> sent.txt; chmod 640 sent.txt; }
"""


class Run:
    """One job, in a namespace and a folder of its own."""

    def __init__(self, user, folder, features, mode, launcher):
        self.user, self.folder, self.features, self.mode = user, folder, features, mode
        self.launcher, self.out = launcher, folder / "out"
        self.library = "torch" if launcher == "torchrun" else "library"
        (folder / "project").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("restart_probe.py"), folder / "project")
        self.write_edition("first")

    def write_edition(self, name):
        """Change a module that the standby imports, and swap one folder for another."""
        project = self.folder / "project"
        library = f"import os\nMODE, EDITION = os.getenv('LIBRARY_MODE'), {name!r}"
        (project / "library.py").write_text(library)
        shutil.rmtree(project / "first", ignore_errors=True)
        (project / name).mkdir()
        (project / name / "data.txt").write_text(name)

    def job(self, version, plan):
        has, project = self.features.__contains__, self.folder / "project"
        (project / "sent.txt").write_text(version)
        options = {"name": "job", "replicas": 2, "plugins": ["pytorch"]}
        options["max_retry"] = plan.count("crash") + plan.count("stall")
        options |= {"code": project} if has("code") or has("edit") else {"workdir": str(project)}
        options |= {"setup": SETUP} if has("setup") else {}
        options |= {"secret_env": {"TOKEN": f"token-{version}"}} if has("secrets") else {}
        options |= {"stop_signal": "USR1", "stop_grace": "2m"} if has("stop") else {}
        if has("stall"):
            options["stall_timeout"] = "20s" if "stall" in plan else "10m"
        if self.mode != "new pods":
            options |= {"restart_in_place": True, "preload": [self.library] * (self.mode == "warm")}
            options |= {"hold_on_failure": "1h"} if has("edit") else {}
        arguments = {"out": str(self.out), "version": version, "plan": plan}
        arguments["library"] = self.library
        if has("function"):
            found = importlib.util.spec_from_file_location("__main__", project / "restart_probe.py")
            names = {"__name__": "a_script", "__file__": found.origin}
            exec(found.loader.get_code("__main__"), names)
            job = gpujob.job(names["probe"], args=arguments, **options)
        else:
            job = gpujob.job([self.launcher, "restart_probe.py", json.dumps(arguments)], **options)
        if has("private"):
            job.metadata.annotations[LOG_EXCERPTS_ANNOTATION] = "false"
        return job

    def play(self, plan):
        """Take the job through its plan, and return what its ranks saw and how it ended."""
        with gpujob.Client(kubeconfig=self.user.kubeconfig) as client:
            client.submit(self.job("v1", plan))
            size = 2
            for number, step in enumerate(plan):
                self.await_ranks(number, size)
                if step == "scale":
                    client.scale("job", size := 3)
                elif step == "stop" and "edit" in self.features:
                    self.write_edition("later")
                    again = "setup" in self.features
                    client.restart("job", code=self.folder / "project", rerun_setup=again)
                elif step == "stop":
                    client.restart("job")
            endings = [self.ending(client)]
            if "replace" in self.features:
                client.submit(self.job("v2", ["crash", "succeed"]), replace=True)
                endings.append(self.ending(client))
        return self.seen(plan), endings

    def await_ranks(self, number, size):
        def all_have_begun():
            return len(list(self.out.glob(f"v1/{number}/*.json"))) == size

        eventually(all_have_begun)

    def seen(self, plan):
        found = {}
        for file in sorted(self.out.glob("*/*/*.json")):
            text = file.read_text().replace(json.dumps(str(self.folder))[1:-1], "FOLDER")
            text = re.sub(r'torchelastic_[^"]*|(?<=RUN_ID": ")[^"]*', "", text)
            was_warm, seen = json.loads(text.replace(self.user.namespace, "NAMESPACE"))
            version, attempt, rank = file.relative_to(self.out).with_suffix("").parts
            if version == "v1" and plan[int(attempt)] in ("stop", "scale"):
                seen["saved"] = file.with_suffix(".saved").exists()
                assert seen["saved"] == ("stop" in self.features)
            if (version, attempt) == ("v1", "1"):
                # A function runs as `python -c`, which always starts cold.
                assert was_warm == (self.mode == "warm" and "function" not in self.features)
            flat = seen.pop("env") | seen.pop("files") | seen  # So that a difference reads well.
            found |= {(version, attempt, rank, name): value for name, value in flat.items()}
        return found

    def ending(self, client):
        client.wait("job", timeout=120)
        status = self.user.job()["status"]
        said = json.dumps(status) + self.user.kubectl("get", "events", "-o=json").stdout
        assert "token-v" not in said
        assert "NotInPlace" not in said
        assert ("a line of the log" in said) == ("private" not in self.features)
        fields = "attempt", "pod", "reason", "exitCode", "exception"
        return {
            "result": "function" in self.features and client.result("job"),
            "counts": [
                status.get(k) for k in ("phase", "attempt", "retryCount", "disruptionCount")
            ],
            "restarts": [attempt.get("reason") for attempt in status["attempts"]],
            "failures": [[failure.get(k) for k in fields] for failure in status["failures"]],
        }


def compare(cluster, tmp_path, features, launcher="python", waits_out_a_stall=False):
    steps = ["stall"] * waits_out_a_stall + ["scale", "stop"]
    wanted = features | ({"stop"} if "edit" in features else set())
    plan = ["crash", *(step for step in steps if step in wanted), "succeed"]

    def play(mode):
        with User(cluster, tmp_path) as user:
            folder = cluster.workdir / tmp_path.name / mode
            try:
                return Run(user, folder, features, mode, launcher).play(plan)
            finally:  # Shown if the test fails.
                print(mode, user.job().get("status"), user.gpujob("logs", "job").stdout[-8000:])

    with ThreadPoolExecutor() as threads:
        (seen, ending), *others = threads.map(play, ["new pods", "cold", "warm"])
    for seen_in_place, ending_in_place in others:
        assert seen_in_place == seen
        assert ending_in_place == ending
    assert {value for key, value in seen.items() if "library" in key} <= {"the script's own", True}
    assert "spoilt" not in json.dumps(list(seen.values()))


def test_a_script_with_every_feature(local_cluster, tmp_path):
    compare(local_cluster, tmp_path, set(FEATURES) - {"function"})


@pytest.mark.parametrize(
    "features", [set(FEATURES), *PAIRWISE], ids=lambda on: "-".join(sorted(on))
)
def test_each_two_features_together_and_apart(local_cluster, tmp_path, features):
    compare(local_cluster, tmp_path, features, waits_out_a_stall=features == set(FEATURES))


@pytest.mark.torch
def test_under_torchrun(local_cluster, tmp_path):
    features = set(FEATURES) - {"function", "replace", "scale"}
    compare(local_cluster, tmp_path, features, "torchrun")
