"""A GPU, or the CPU in its place, behind one interface."""
