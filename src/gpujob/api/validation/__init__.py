"""The CRD's schema and rules, and the same checks for a job that has not reached a cluster."""
