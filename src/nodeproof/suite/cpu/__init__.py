"""Checks of the host's processors."""
