"""The fields of a GpuJob, as they are stored."""
