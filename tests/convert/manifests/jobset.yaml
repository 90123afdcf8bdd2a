apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: set
spec:
  network:
    subdomain: peers
  replicatedJobs:
    - name: prepare
      template:
        spec:
          template:
            spec:
              containers:
                - {name: main, image: example/torch:1, command: ["true"]}
    - name: workers
      replicas: 2
      dependsOn: [{name: prepare, status: Complete}]
      template:
        spec:
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: example/torch:1
                  command: [python, torchrun/allreduce.py]
                  env:
                    - {name: MASTER_ADDR, value: set-workers-0-0.peers}
                    - {name: MASTER_PORT, value: "3389"}
                    - {name: WORLD_SIZE, value: "2"}
                    - name: RANK
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']
