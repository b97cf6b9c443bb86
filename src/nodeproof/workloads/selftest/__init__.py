"""The self-test's trials, and the faults that it injects."""
