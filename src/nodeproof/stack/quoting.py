"""What `stack` repeats of its input. Dockerfiles and requirements hold tokens, and answers get pasted into tickets."""

import re

from nodeproof.support.secrets import HIDDEN, hide_in_text

_QUOTED_CHARACTERS = 200
_READ_CHARACTERS = 2000
_COMMENT = re.compile(r"\s#.*")
_URL = re.compile(r"://\S+")
_OPAQUE_FOLDER = re.compile(r"(?<=/)(?=[\w=-]*\d)[\w=-]{16,}(?=[/'\"]|$)")  # an index may carry its token so
_ASSIGNMENT = re.compile(r"""(?<![^\s"])([A-Z][A-Z0-9_]*)=(?!=)(?:"[^"]*"?|'[^']*'?|[^\s"']+)+""")
_ABOUT_GPUS = re.compile(r"CUDA|CUDNN|NVIDIA|NV_|TORCH|JAX|TENSORFLOW|ARCH|VERSION|LIBRARY_PATH")


def without_secrets(text: str) -> str:
    """For a message that repeats a part of the input."""
    return _URL.sub(lambda url: _OPAQUE_FOLDER.sub(HIDDEN, url.group()), hide_in_text(text))


def quote(line: str) -> str:
    """A line's start, without its comment, its secrets, or the values of variables that cannot bear on the answer."""
    text = line.strip()
    is_cut = len(text) > _READ_CHARACTERS
    if is_cut:  # half a word may be half a URL, whose password cannot be told
        text = re.sub(r"(?<!\S)\S*$", "", text[:_READ_CHARACTERS])
    text = _ASSIGNMENT.sub(_if_about_gpus, without_secrets(_COMMENT.sub("", text))).rstrip()
    return f"{text[:_QUOTED_CHARACTERS]}..." if is_cut or len(text) > _QUOTED_CHARACTERS else text


def _if_about_gpus(assignment: re.Match[str]) -> str:
    name = assignment[1]
    return assignment.group() if _ABOUT_GPUS.search(name) else f"{name}={HIDDEN}"
