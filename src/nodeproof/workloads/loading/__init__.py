"""The parts of the input pipeline check: images, loaders, and the account of a stall."""
