"""SuperBench's results."""
