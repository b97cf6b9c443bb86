"""Our own checks, one file each, in folders named like the checks."""
