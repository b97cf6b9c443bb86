"""Run a config on many nodes, and prepare them for it."""
