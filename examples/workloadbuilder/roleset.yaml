apiVersion: example.com/v1
kind: RoleSet
metadata:
  name: rl
  namespace: ml
  uid: 6f1c1c1e-0d5b-4a57-9c0e-3b1f6f0a7d42  # the API server sets this
spec:
  scheduling:  # every role starts, in one zone, or none does
    schedulingPolicy: {gang: {}}
    schedulingConstraints: {topology: [{key: topology.kubernetes.io/zone}]}
  roles:
    - name: learner
      image: example/learner:1
      replicas: 2
      scheduling:
        schedulingConstraints: {topology: [{key: example.com/rack}]}
        disruptionMode: {all: {}}
    - name: actor
      image: example/actor:1
      replicas: 3
      scheduling:
        schedulingPolicy: {gang: {minCount: 2}}
