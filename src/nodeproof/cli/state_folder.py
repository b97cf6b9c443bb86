"""Moved to support/state_folder.py."""

from nodeproof.support.state_folder import default_folder

__all__ = ["default_folder"]
