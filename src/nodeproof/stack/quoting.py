"""What `stack` repeats of its input. Dockerfiles and requirements hold tokens, and answers get pasted into tickets."""

import re

from nodeproof.support.secrets import HIDDEN, hide_in_text

_QUOTED_CHARACTERS = 200
_READ_CHARACTERS = 2000
_COMMENT = re.compile(r"\s#.*")
_URL = re.compile(r"://\S+")
_OPAQUE_FOLDER = re.compile(  # an index may carry its token so
    r"""(?<=/)(?:
        (?=[\w=-]*\d)[\w=-]{16,}(?=[/'"]|$)
      | (?<!//)(?=[\w=.-]*\d)(?=[\w=.-]*[A-Z])[\w=.-]{24,}(?=/)  # with dots, and yet no host, file or version
    )""",
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"""(?<![^\s"';&(])([A-Za-z_][\w.]*|-D\w+)=(?!=)(?:"[^"]*"?|'[^']*'?|[^\s"']+)+""")
# Whole names, since one that only mentions a GPU's software, such as TORCHSERVE_LOGIN, may hold anything.
_BEARS_ON_THE_ANSWER = re.compile(
    r"""(\w+_|-D\w*)?(version|archs?|arch_list|architectures|cudaarchs|library_path)
      | nvidia_(require_(cuda|jetpack|driver)\w*|disable_require|visible_devices)
      | _?(nv_)?cuda_(compat_\w+|cache_disable|home)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A package as conda or TOML pins it, such as pytorch=2.1.0=py3.10_cuda12.1_0. A number alone may be a PIN.
_PINNED = re.compile(r"""[a-z][a-z\d_.]*=(["']?[\^~<>=]*(\d{1,4}(\.[\d*][\w.*+,<>!]*)?|\*)(=[\w.*]+)?["',\]]*|\{.*)""")


def without_secrets(text: str) -> str:
    """For a message that repeats a part of the input."""
    return _URL.sub(lambda url: _OPAQUE_FOLDER.sub(HIDDEN, url.group()), hide_in_text(text))


def quote(line: str) -> str:
    """A line's start, without its comment, its secrets, or the values of variables that cannot bear on the answer."""
    text = line.strip()
    is_cut = len(text) > _READ_CHARACTERS
    if is_cut:  # half a word may be half a URL, whose password cannot be told
        text = re.sub(r"(?<!\S)\S*$", "", text[:_READ_CHARACTERS])
    text = _ASSIGNMENT.sub(_if_relevant, without_secrets(_COMMENT.sub("", text))).rstrip()
    return f"{text[:_QUOTED_CHARACTERS]}..." if is_cut or len(text) > _QUOTED_CHARACTERS else text


def _if_relevant(assignment: re.Match[str]) -> str:
    name = assignment[1]
    is_relevant = _BEARS_ON_THE_ANSWER.fullmatch(name) or _PINNED.fullmatch(assignment.group())
    return assignment.group() if is_relevant else f"{name}={HIDDEN}"
