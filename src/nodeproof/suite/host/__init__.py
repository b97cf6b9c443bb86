"""Checks of the host. Each module that defines CHECK is registered."""
