"""SuperBench's configs."""
