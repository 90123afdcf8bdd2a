"""A typo is mended with `restart --code`, as a user other than root in a restricted namespace."""

import subprocess

import pytest

from tests.kubelet.real import images
from tests.kubelet.test_outputs import UID, make_private_claim
from tests.support.commands import environment

pytestmark = pytest.mark.node

TRAIN = """
import os, sys, words
found = words.WORD, os.environ["MADE"], os.path.getsize("data"), os.path.exists("old"), os.getuid()
open(f"seen-{os.environ['GPUJOB_ATTEMPT']}-{os.environ['GPUJOB_INDEX']}", "w").write(str(found))
"""
# Neither rank ends before both have written, or the first typo could cut the other short.
WAIT = """
import glob, time
while len(glob.glob(f"seen-{os.environ['GPUJOB_ATTEMPT']}-*")) < 2:
    time.sleep(0.1)
assert sys.argv[1:] == ["mended"]
"""
SESSION = f"""
g() {{ gpujob -n "$NAMESPACE" "$@"; }}
cd code; mkdir old; touch old/module.py data; echo 'WORD = 1' > words.py; echo a > requirements.txt
g run -d --name job --code . --image example/python:1 --replicas 2 --run-as-user {UID} \\
    --hold-on-failure 1h --preload words \\
    --setup 'python -m venv --without-pip .venv; . .venv/bin/activate
             export MADE=$(cat requirements.txt)' -- python train.py
g wait job --for Held

rm -r old; echo 'WORD = 2' > words.py; echo b > requirements.txt
head -c 3000000 /dev/urandom > data
g restart job --code .
g wait job --for Held

g restart job --rerun-setup -- python train.py mended
g wait job
g outputs job ../kept
"""


def test_new_code_reaches_the_same_pods(node, jobs, tmp_path):
    node.load("example/python:1", images.python())
    level = "pod-security.kubernetes.io/enforce=restricted"
    jobs.kubectl("label", "namespace", jobs.namespace, level)
    make_private_claim(jobs, tmp_path / "claim")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(TRAIN + WAIT)
    subprocess.run(
        node.inside("timeout", "300", "env", f"--chdir={tmp_path}", "sh", "-exc", SESSION),
        env=environment(node.kubeconfig) | {"NAMESPACE": jobs.namespace},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    seen = [(1, "a", 0, True, UID), (2, "a", 3000000, False, UID), (2, "b", 3000000, False, UID)]
    assert {file.name: file.read_text() for file in (tmp_path / "kept").iterdir()} == {
        f"seen-{attempt}-{index}": str(found)
        for attempt, found in enumerate(seen)
        for index in range(2)
    }
    for pod in "job-worker-0", "job-worker-1":
        assert len({version["metadata"]["uid"] for version in jobs.pods.of(pod)}) == 1
    assert jobs.final_status("job")["retryCount"] == 0
