apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  clusterIP: None
  selector:
    job-name: indexed
---
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: ranks
      containers:
        - name: main
          image: example/torch:1
          command: [python, torchrun/allreduce.py]
          env:
            - {name: MASTER_ADDR, value: indexed-0.ranks}
            - {name: MASTER_PORT, value: "3389"}
            - {name: WORLD_SIZE, value: "2"}
            - {name: RANK, value: $(JOB_COMPLETION_INDEX)}
