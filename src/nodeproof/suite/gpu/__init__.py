"""Checks of GPUs. Each module that defines CHECK is registered."""
