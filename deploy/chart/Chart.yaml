apiVersion: v2
name: gpujob
description: GPU and distributed training jobs on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
