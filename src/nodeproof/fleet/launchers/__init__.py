"""The ways to start a program on a node."""
