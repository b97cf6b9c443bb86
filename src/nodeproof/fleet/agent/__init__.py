"""The program that runs on each node, and the coordinator's connection to it."""
