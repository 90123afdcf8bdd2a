"""GPU and distributed training jobs on Kubernetes, or on a laptop."""
