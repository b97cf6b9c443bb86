"""Plumbing: files, text, YAML and other programs."""
