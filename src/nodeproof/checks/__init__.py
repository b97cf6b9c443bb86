"""What a check is written with, ours or a site's."""
