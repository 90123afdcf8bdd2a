JOB = """\
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: train
spec:
  image: trainer
  gpus: 2
  command:
  - |
    echo é
    echo 😀
"""
DOCUMENT = {
    "apiVersion": "gpucloud.dev/v1",
    "kind": "GpuJob",
    "metadata": {"name": "train"},
    "spec": {"image": "trainer", "gpus": 2, "command": ["echo é\necho 😀\n"]},
}
VOLCANO_JOB = """\
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: train
spec:
  plugins:
    svc:
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        containers:
        - name: main
          image: trainer
"""
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n"


def named(name):
    return JOB.replace("name: train", f"name: {name}")
