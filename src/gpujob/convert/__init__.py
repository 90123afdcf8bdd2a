"""Other kinds of job, as GpuJobs that mean the same."""
