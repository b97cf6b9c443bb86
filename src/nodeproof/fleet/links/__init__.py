"""Tests of the network between nodes."""
