# `gpujob install -f FILE` takes the same values.

# No image is published. Build one from the Dockerfile, and name it here.
image: gpujob:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []
# One replica leads, and the others stand by.
replicas: 2

# The kinds of job to serve: gpujob, volcano.
kinds: [gpujob]
# auto, or a scheduler from values.schema.json. Naming one drops the permissions that the others
# need.
gang: auto
# More resources to count as GPUs, such as example.com/accelerator.
gpuResources: []
# The webhooks that jobs may name with --notify, such as {team: "https://example.com/hook"}. They go
# into the Secret gpujob-destinations. To keep them out of Helm's values, make that Secret yourself.
destinations: {}
# Serve only this namespace, with no permission in any other. Empty means all.
watchNamespace: ""
# The CRD and the users' roles. Only one installation on a cluster can own them.
crd: true
# With watchNamespace, the cluster role only reads nodes, priority classes and Volcano's queues,
# and can be left out.
clusterRole: true
# More permissions in the served namespaces, for a plugin that makes objects of other kinds.
extraRules: []

# Replaces the image's entry point, `gpujob`.
command: []
# More flags for `gpujob controller`.
extraArgs: []
env: []
extraVolumes: []
extraVolumeMounts: []

# No limits: memory grows with the number of jobs and pods, and a throttled leader loses its lease.
resources:
  requests: {cpu: 100m, memory: 128Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
