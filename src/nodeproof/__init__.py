"""Is this GPU node, cluster and software fit to train on, and if not, which part is at fault?"""

__version__ = "0.2.0"
