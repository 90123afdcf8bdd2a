"""How a job restarts changes only its speed.

The same job runs side by side with new pods, and in one or more *ways* of restarting in place.
Every rank of every attempt must see the same, and the jobs must end alike. A *plan* has the step
that ends each attempt. Pods cost the most, so only the job that loses some has more than one.
"""

import importlib.util
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import pytest

import gpujob
from gpujob.api.names import LOG_EXCERPTS_ANNOTATION
from gpujob.kube import KubeError
from tests.support.commands import User, eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:this ends attempt"),
    pytest.mark.filterwarnings("ignore:job gets new pods"),
    pytest.mark.sandbox("the same paths in every pod, and a /dev/shm of each pod's own"),
]

FEATURES = ("code", "setup", "outputs", "function", "private", "stop", "timeouts", "debug")
EVERY_FEATURE = set(FEATURES)
WAYS = ("hold", "warm")  # With "spares", what a job can add to restarting in place.
# With the set of all, these five have every two of those both on, both off, and each without the
# other: each is in two of the sets, and no other is in the same two.
PAIRWISE = [
    {name for name, on in zip(FEATURES + WAYS, combinations(range(5), 2), strict=True) if row in on}
    for row in range(5)
]
SETUP = """
while [ -e "{gate}" ]; do sleep 0.2; done
export MADE=made; umask 027; ulimit -S -n 999; echo made > $TMPDIR/made.txt
[ -z "$GPUJOB_CODE" ] || {{ echo set up >> sent.txt; chmod 640 sent.txt; }}
"""
# The ways take these steps by different means, so only what the ranks see is compared.
TAKEN_DIFFERENTLY = ("shrink", "restart")


async def one_size():
    yield os.terminal_size((90, 30))


class Run:
    """One job, in a namespace and a folder of its own. A `way` of None means new pods."""

    def __init__(self, user, client, folder, features, way, launcher):
        self.user, self.client, self.folder, self.launcher = user, client, folder, launcher
        self.is_in_place, self.has = way is not None, {*features, *(way or ())}.__contains__
        self.out, self.project, self.gate = folder / "out", folder / "project", folder / "gate"
        self.library = "torch" if launcher == "torchrun" else "library"
        self.attempt, self.size, self.seen = 0, 1, {}
        self.project.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("restart_probe.py"), self.project)
        self.write_edition("first")

    def write_edition(self, name):
        """Change a module that the standby imports, and swap one folder for another."""
        library = f"import os\nMODE, EDITION = os.getenv('LIBRARY_MODE'), {name!r}"
        (self.project / "library.py").write_text(library)
        shutil.rmtree(self.project / "first", ignore_errors=True)
        (self.project / name).mkdir()
        (self.project / name / "data.txt").write_text(name)

    def options(self, version="v1"):
        has, env_file = self.has, self.folder / "variables"
        (self.project / "sent.txt").write_text(version)
        env_file.write_text(f"FROM_FILE='token-{version} $x'")
        options = {"name": "job", "replicas": self.size, "plugins": ["pytorch"]}
        options |= {"secret_env": {"TOKEN": f"token-{version}"}, "env_file": env_file}
        options |= {"code": self.project} if has("code") else {"workdir": str(self.project)}
        options |= {"outputs": "gpujob-outputs"} if has("outputs") else {"no_outputs": True}
        options |= {"setup": SETUP.format(gate=self.gate)} if has("setup") else {}
        options |= {"stop_signal": "USR1", "stop_grace": "2m"} if has("stop") else {}
        options |= {"stdin": True, "tty": True} if has("terminal") else {}
        if self.is_in_place:
            options |= {"restart_in_place": True, "preload": [self.library] * has("warm")}
        options |= {"hold_on_failure": "1h"} if has("hold") else {}
        return options | ({"spares": 1, "min_replicas": 1} if has("spares") else {})

    @property
    def arguments(self):
        return {"out": str(self.out), "library": self.library}

    @property
    def command(self):
        return [self.launcher, "restart_probe.py", json.dumps(self.arguments)]

    def job(self, version, plan):
        options = self.options(version) | {"max_retry": plan.count("crash") + plan.count("stall")}
        if self.has("timeouts"):
            options |= {"stall_timeout": "20s" if "stall" in plan else "10m", "idle_timeout": "1h"}
        if self.has("function"):
            script = self.project / "restart_probe.py"
            found = importlib.util.spec_from_file_location("__main__", script)
            names = {"__name__": "a_script", "__file__": found.origin}
            exec(found.loader.get_code("__main__"), names)
            job = gpujob.job(names["probe"], args=self.arguments, **options)
        else:
            job = gpujob.job(self.command, **options)
        if self.has("private"):
            job.metadata.annotations[LOG_EXCERPTS_ANNOTATION] = "false"
        return job

    def play(self, *plans):
        """Take the job through a plan, and through each further one as a run that replaces it."""
        self.size = 2 if "lose" in plans[0] else 1
        for number, plan in enumerate(plans):
            self.client.submit(self.job(f"v{number + 1}", plan), replace=number > 0)
            steps = dict(enumerate(plan, self.attempt))
            for self.attempt, step in steps.items():
                self.note_ranks()
                if self.has("debug") and not number and self.attempt in (0, len(plan) - 1):
                    self.look_inside()
                getattr(self, step)()
            self.note_ending(steps)
            self.attempt += 1

    # The steps

    def tell(self, what):
        (self.out / str(self.attempt) / what).touch()

    def crash(self):
        self.tell("crash")

    def stall(self):
        self.tell("rest")

    def fail(self):
        self.crash()
        self.user.status(phase="Failed")

    def lose(self):
        self.await_spare()
        self.delete_first_pod()

    def scale(self):
        """Add a rank, which takes the spare. No further spare then gets through its `setup`."""
        self.await_spare()
        if self.has("spares"):
            self.gate.touch()
        self.size += 1
        self.client.scale("job", self.size)

    def shrink(self):
        self.size -= 1
        self.delete_first_pod() if self.has("spares") else self.client.scale("job", self.size)

    def restart(self):
        if self.has("hold"):
            self.crash()
            self.client.wait("job", until="Held", timeout=120)
        if self.has("code"):
            self.write_edition("later")
            self.client.restart("job", code=self.project, rerun_setup=self.has("setup"))
        else:
            self.client.restart("job")

    def succeed(self):
        self.tell("succeed")
        self.client.wait("job", timeout=120)
        self.seen[self.attempt, "result"] = self.has("function") and self.client.result("job")

    def idle(self):
        self.tell("rest")
        self.client.update("job", lambda spec: spec.update(idleTimeout="1s"))
        assert self.user.status(phase="Aborted")["reason"] == "Idle"

    def await_spare(self):
        if self.has("spares"):
            eventually(lambda: self.user.status(attempt=self.attempt).get("spares", {}).get("warm"))

    def delete_first_pod(self):
        pod = self.read(0)[1]["env"]["HOSTNAME"]
        self.user.cluster.call("DELETE", f"/api/v1/namespaces/{self.user.namespace}/pods/{pod}")

    # What is compared

    def plain(self, text):
        """The text without what differs between any two jobs."""
        text = text.replace(json.dumps(str(self.folder))[1:-1], "FOLDER")
        text = re.sub(r'torchelastic_[^"]*|(?<=RUN_ID": ")[^"]*|(?<=/dev/shm/tmp)\w+', "", text)
        return text.replace(self.user.namespace, "NAMESPACE")

    def read(self, rank):
        return json.loads(self.plain((self.out / f"{self.attempt}/{rank}.json").read_text()))

    def note_ranks(self):
        def have_all_begun():
            if self.has("terminal"):  # A new pod waits for someone to attach.
                with suppress(gpujob.JobError, KubeError):
                    self.client.attach("job", terminal=True, tty=one_size(), timeout=1)
            return len(list(self.out.glob(f"{self.attempt}/*.json"))) == self.size

        eventually(have_all_begun)
        reports = [self.read(rank) for rank in range(self.size)]
        pods = [seen["env"].pop("HOSTNAME") for _, seen in reports]
        for rank, (was_warm, seen) in enumerate(reports):
            if self.attempt == 1:  # A function runs as `python -c`, which always starts cold.
                assert was_warm == (self.has("warm") and not self.has("function"))
            assert seen["library"] in ("the script's own", True)
            env = json.dumps(seen.pop("env"))
            for holder, pod in enumerate(pods):  # A pod keeps its name when it takes another rank.
                env = env.replace(f"{pod}.job", f"HOST-OF-RANK-{holder}")
            flat = json.loads(env) | seen.pop("files") | seen  # So that a difference reads well.
            self.seen |= {(self.attempt, rank, name): value for name, value in flat.items()}

    def look_inside(self):
        """Profile the ranks, and debug one. A `nobreak` must hold for its own attempt alone."""

        def places():
            with suppress(gpujob.JobError):  # A pod may run before its status says so.
                profile = self.client.profile("job", seconds=0.1)
                found = [(each.rank, each.lines[0].at) for each in profile.ranks if each.lines]
                if len(found) >= self.size and all(at for _, at in found):
                    return sorted((rank, at.function) for rank, at in found)
            return None

        self.user.status(phase="Running", attempt=self.attempt)
        if self.attempt:
            self.seen[self.attempt, "profile"] = eventually(places)
        self.tell("debug")
        eventually(lambda: self.client.breakpoints("job"))
        said = self.client.attach("job", stdin=b"where\np attempt\nnobreak\n").stdout.decode()
        assert f"'{self.attempt}'" in said
        self.seen[self.attempt, "pdb"] = self.plain(said)

    def note_ending(self, steps):
        status = self.user.job()["status"]
        events = self.user.cluster.call("GET", f"/api/v1/namespaces/{self.user.namespace}/events")
        said = json.dumps([status, events])
        assert "token-v" not in said
        assert "NotInPlace" not in said
        failures = status.get("failures", ())
        assert ("a line of the log" in said) == bool(failures and not self.has("private"))
        for attempt, step in steps.items():
            if step in ("lose", "scale", "shrink") or (step == "restart" and not self.has("hold")):
                ranks = self.out.glob(f"{attempt}/*.json")
                assert {rank.with_suffix(".saved").exists() for rank in ranks} == {self.has("stop")}
        alike = [attempt for attempt, step in steps.items() if step not in TAKEN_DIFFERENTLY]
        # Whether a lost pod has an exit code depends on how soon the controller sees it go.
        failed = [attempt for attempt in alike if steps[attempt] != "lose"]
        fields = "attempt", "pod", "reason", "exitCode", "exception"
        self.seen[self.attempt, "ending"] = (
            [status.get(name) for name in ("phase", "attempt", "retryCount")],
            [past["reason"] for past in status["attempts"] if past["attempt"] in alike],
            [[f.get(name) for name in fields] for f in failures if f["attempt"] in failed],
        )


@pytest.fixture
def compare(local_cluster, tmp_path):
    """Has `story` play one job with new pods and one for each way, and returns what all saw."""

    def compare(features, ways, story, launcher="python"):
        def play(way):
            name = "new pods" if way is None else "-".join(["in place", *sorted(way)])
            with User(local_cluster, tmp_path) as user:
                with gpujob.Client(kubeconfig=user.kubeconfig) as client:
                    folder = local_cluster.workdir / tmp_path.name / name
                    run = Run(user, client, folder, features, way, launcher)
                    try:
                        story(run)
                    except BaseException:
                        print(name, f"in attempt {run.attempt}", user.job().get("status"))
                        print("\n".join(line.text for line in client.logs("job", tail=40)))
                        raise
                return run.seen

        with ThreadPoolExecutor() as threads:
            seen, *others = threads.map(play, [None, *ways])
        for seen_in_place in others:
            assert seen_in_place == seen
        return json.dumps(list(seen.values()))

    return compare


def test_a_gang_with_every_feature_sees_the_same_as_it_loses_pods_grows_and_shrinks(compare):
    plan = ["crash", "restart", "lose", "scale", "shrink", "succeed"]
    ways = [set(), {*WAYS, "spares"}]
    seen = compare(EVERY_FEATURE - {"function"}, ways, lambda run: run.play(plan))
    assert "spoilt" not in seen
    assert all(word in seen for word in ("4.2.pt", "later", "token-v1 $x"))


def test_a_function_with_every_feature_sees_the_same_through_a_stall_and_idleness(compare):
    plans = ["stall", "restart", "succeed"], ["crash", "idle"]
    seen = compare(EVERY_FEATURE, [set(WAYS)], lambda run: run.play(*plans))
    assert "spoilt" not in seen
    assert all(word in seen for word in ("the result", "token-v2 $x"))


@pytest.mark.parametrize("chosen", PAIRWISE, ids=lambda on: "-".join(sorted(on)))
def test_a_rank_sees_the_same_with_each_two_features_together_and_apart(compare, chosen):
    plan = ["restart", "succeed" if chosen & {"hold", "function"} else "fail"]
    seen = compare(chosen & EVERY_FEATURE, [chosen - EVERY_FEATURE], lambda run: run.play(plan))
    assert "spoilt" not in seen


def test_a_rank_has_its_terminal_however_it_restarts(compare):
    plan = ["crash", "succeed"]
    seen = compare({"terminal", "timeouts"}, [set(), {"warm"}], lambda run: run.play(plan))
    assert "[[true, true], [true, true], [true, true]]" in seen


def test_a_dev_box_is_the_same_however_it_restarts(compare):
    def work_and_restart(run):
        def has_begun():
            """Whether the box's own command runs, which is a `sleep 3600`."""
            look = f"[ $GPUJOB_ATTEMPT = {run.attempt} ] && grep -qszx '360[0]' /proc/*/cmdline"
            with suppress(gpujob.JobError, KubeError):
                return run.client.exec("job", ["sh", "-c", look]).exit_code == 0
            return False

        # Its folder is never put back, so a `setup` that appends would show how often it has run.
        run.client.dev(**run.options(), setup="export MADE=made; echo > $TMPDIR/made.txt")
        for run.attempt in 0, 1:
            if run.attempt:
                run.client.restart("job")
            run.user.status(phase="Running", attempt=run.attempt)
            eventually(has_begun)
            (run.out / str(run.attempt)).mkdir(parents=True)
            run.tell("succeed")
            ran = run.client.exec("job", run.command, stdin=b"")
            assert ran.exit_code == 0, ran
            run.note_ranks()

    assert "0.0.pt" in compare({"code", "outputs"}, [set()], work_and_restart)


@pytest.mark.torch
def test_torchruns_ranks_see_the_same_warm_as_in_new_pods(compare):
    plan, features = ["restart", "fail"], EVERY_FEATURE - {"function", "setup"}
    assert "spoilt" not in compare(features, [{"warm"}], lambda run: run.play(plan), "torchrun")
