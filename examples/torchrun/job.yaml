# On a laptop, from this folder: gpujob run --local -f job.yaml
# On a cluster: build the Dockerfile here, and put its name in `image`.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: torchrun
spec:
  image: example/torchrun:1
  command: [torchrun, allreduce.py]
  replicas: 2
  gpus: 0
  env:
    # With GPUs, leave this out: torchrun then starts one process for each.
    - {name: PET_NPROC_PER_NODE, value: "2"}
  plugins:
    pytorch: []
