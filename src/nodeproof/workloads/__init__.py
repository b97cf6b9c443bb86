"""What the checks run."""
