"""Checks that run real models."""
