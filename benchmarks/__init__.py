"""gpujob beside Kubernetes' Job controller and a bare client: `make bench`."""
