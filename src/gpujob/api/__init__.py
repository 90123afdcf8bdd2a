"""The GpuJob resource: its types, their validation and the CRD."""
