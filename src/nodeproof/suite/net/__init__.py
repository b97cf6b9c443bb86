"""Checks of the paths between GPUs and between nodes."""
