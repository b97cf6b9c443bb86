"""Run a config on this node."""
