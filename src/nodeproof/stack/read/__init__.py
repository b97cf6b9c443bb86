"""The readers of each form in which a software stack is written down."""
