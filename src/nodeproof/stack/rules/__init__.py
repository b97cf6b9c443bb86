"""Whether builds run on a machine: the container starts, the driver is new enough, and the GPU has kernels."""
