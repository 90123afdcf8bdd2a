"""Whether pods fit on nodes and in quotas."""
