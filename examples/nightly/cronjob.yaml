# Submits a job every night at 02:00 UTC: kubectl apply -f cronjob.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: nightly}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nightly}
rules:
  - {apiGroups: [gpucloud.dev], resources: [gpujobs], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects: [{kind: ServiceAccount, name: nightly}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  jobTemplate:
    spec:
      backoffLimit: 0 # A second try could submit a second job.
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          containers:
            - name: submit
              image: example/gpujob:0.1.0 # Built from the repository's Dockerfile.
              env: [{name: GPUJOB_USER, value: nightly}]
              command: [gpujob, run, --detach, --image=example/trainer:1, --gpus=1, --deadline=12h, --ttl=7d]
              args: [--, python, evaluate.py]
