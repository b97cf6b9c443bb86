"""Computations with exactly known answers, the evidence of a wrong one, and its replay."""
