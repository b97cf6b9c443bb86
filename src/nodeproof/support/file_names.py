"""A file name from a name that somebody else chose."""

import hashlib
import re

_LENGTH = 150


def safe_file_name(name: str, also_allowed: str = "") -> str:
    """Safe in any folder, and different for different names. A plain name stays as it is."""
    safe = re.sub(rf"[^\w.{re.escape(also_allowed)}-]", "_", name, flags=re.ASCII).lstrip(".-")[:_LENGTH]
    if safe and safe == name:
        return name
    return f"{safe}_{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"
