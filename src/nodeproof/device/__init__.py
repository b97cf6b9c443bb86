"""A GPU, or the CPU in its place, behind one interface.

The files of this folder are that interface, one for each job. Only they use `torch.cuda` and the vendors' folders.
"""
