"""Hide the secrets in a URL or a line of text, before it is shown or saved.

Hide first and shorten afterwards: half a URL no longer shows where its password is.
"""

import re
from collections.abc import Iterator
from typing import Any

HIDDEN = "***"
_SHORTEST_SECRET = 5  # a shorter one would be found everywhere

# Every pattern starts at the edge of a word or at a fixed mark, so that a long line takes linear time.
_URL = re.compile(r"""(?<![^\s:='"])//(?:(?!://)\S)+""")  # from the end of any scheme, as far as the next URL
_BROKEN_PASSWORD = re.compile(
    r"""(?:(?<=http://)|(?<=https://)) [^\s/:\[]{1,200}+ : (?!\d+\b|[${<'")]) [^\s@]{1,200}+
        (?: (?:[ \t][^\s@]{0,200}+){1,8}(?=@)  # it holds spaces
          | (?!\S)                             # it was cut short
        )""",
    re.VERBOSE,
)
_PLAIN_HOST = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[\da-f:.]+\]|)(:\d+)?", re.IGNORECASE)
_SURELY_HOST = re.compile(r"(?!sha\d+:)([\w.-]+\.[a-z]{2,}|\d+(\.\d+){3}|localhost|[\w.-]+:\d+)([:/]|$)", re.IGNORECASE)
_PATH_PARAMETER = re.compile(r"(;[\w.-]+=)(?!=)[^/;]+")  # such as a session's id
_CLOSING = "'\")>,;."  # these end the sentence or the quotation, not the URL
# conda's channels, and the two hosted indexes that put the token first in the path.
_TOKEN_IN_PATH = re.compile(r"(/t/|\.fury\.io/(?=[^/]+/[^/])|dl\.cloudsmith\.io/(?!public/|basic/))[^/\s]+")

_BARE_USER = re.compile(r"(?<![^\s='\"])[\w.%-]+:(?!//)[^\s@='\"]+@(?!sha\d+:)(?=[\w\[])")  # me:password@proxy:3128

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|credential|(api|access|secret|private|license|auth)key).*"
    r"|.*(pass|pw|pwd|pword)|keys?|pat|auth|authorization|creds?|cookie"
)
_HARMLESS_WORD = re.compile(
    r"tokens|tokeniz.*|.+tokens|tiktoken|secretstorage|oldpwd|(by|com|multi|single|one|two|low|high|band|.+ward)pass"
)
_VALUE = re.compile(r"""(?:"(?:\\.|[^"\\])*"?|'[^']*'?|\\.|[^\s"'\\])+""")  # one word of a shell
_NAMED = re.compile(
    r"""(?<![\w.-])(?:
        (?P<assigned>[\w.-]+)["']?[ \t]*=(?!=)[ \t]*                   # NAME=value
      | (?P<field>[\w.-]+)(?:["']:[ \t]*|:[ \t]+)                      # name: value, as in YAML, JSON and headers
      | (?P<flag>--[\w-]+)(?:["'],[ \t]*+|[ \t]++)(?!["']?-)           # --flag value, also in a list of arguments
      | (?i:ENV|ARG|setenv|set)[ \t]+(?P<declared>[\w.-]+)[ \t]+(?!=)  # ENV NAME value, pip config set name value
    )""",
    re.VERBOSE,
)
_ANNOUNCED = re.compile(
    r"""(
        \b(?i:bearer)[ \t]+
      | \b(?i:authorization)["']?[ \t]*[:=][ \t]*["']?(?i:(?:basic|bearer|token)[ \t]+)?
      | (?<!\S)(?:-u|--user|--proxy-user)[ \t=]*["']?(?=[^\s:]+:(?!//))  # curl's user:password
      | \b(?:login[ \t](?:\S+[ \t]){0,6}?|sshpass[ \t]+)(?:-p|password)[ \t]+  # docker, sshpass, and .netrc
    )[^\s"']+""",
    re.VERBOSE,
)
_KNOWN_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        (?:hf|gh[pousr]|github_pat|npm|dckr_pat|wandb_v1)_(?=\w*[A-Z0-9])\w{20,}
      | (?:glpat|gldt|nvapi|pypi|sk|xox[abprs])-(?=[\w-]*[A-Z0-9])[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | (?:AIza|ya29\.|AKCp)[\w-]{30,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
    )
    | -----BEGIN[A-Z ]*PRIVATE[ ]KEY-----.*""",
    re.VERBOSE,
)


def hide_in_url(url: str) -> str:
    """The URL without its user, password, query and token. It may lack a scheme."""
    scheme, slashes, rest = url.partition("//")
    if not slashes or scheme[-1:] not in ("", ":"):
        scheme, slashes, rest = "", "", url
    address, mark, _ = _without_user(rest).partition("?")
    address = _TOKEN_IN_PATH.sub(rf"\1{HIDDEN}", address)
    address = _PATH_PARAMETER.sub(rf"\1{HIDDEN}", address)
    query = f"?{HIDDEN}" if mark else ""
    return scheme + slashes + _KNOWN_SHAPES.sub(HIDDEN, _without_named_values(address)) + query


def hide_in_text(text: str) -> str:
    """The text without the secrets in its URLs, the values that are named as secrets, and well-known tokens."""
    text = _BROKEN_PASSWORD.sub(HIDDEN, text)
    text = _URL.sub(_hide_found_url, text)
    text = _BARE_USER.sub(f"{HIDDEN}@", text)
    text = _ANNOUNCED.sub(rf"\1{HIDDEN}", text)
    text = _without_named_values(text)
    return _KNOWN_SHAPES.sub(HIDDEN, text)


def hide_in_data(data: Any, is_secret: bool = False) -> Any:
    """A copy of plain data, such as settings, without the texts whose keys name them as secrets, or those in others."""
    if isinstance(data, dict):
        return {key: hide_in_data(value, is_secret or names_a_secret(str(key))) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(hide_in_data(item, is_secret) for item in data)
    if isinstance(data, str) and data:
        return HIDDEN if is_secret else hide_in_text(data)
    return data


def hide_secrets_of(data: Any, text: str) -> str:
    """The text without its own secrets, or those of `data`, which it may repeat bare."""
    for secret in sorted(_secrets_in(data, hide_in_data(data)), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return hide_in_text(text)


def _secrets_in(data: Any, shown: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from _secrets_in(list(data.values()), list(shown.values()))
    elif isinstance(data, list | tuple):
        for item, shown_item in zip(data, shown, strict=True):
            yield from _secrets_in(item, shown_item)
    elif shown == HIDDEN and len(data) >= _SHORTEST_SECRET:
        yield data


def names_a_secret(name: str) -> bool:
    """Whether a variable, flag or field of this name is likely to hold one."""
    words = [word.lower() for word in _WORDS.findall(name[-200:])]
    return any(_SECRET_WORD.fullmatch(word) and not _HARMLESS_WORD.fullmatch(word) for word in words)


def _hide_found_url(match: re.Match[str]) -> str:
    url = match.group().rstrip(_CLOSING)
    return hide_in_url(url) + match.group().removeprefix(url)


def _without_user(address: str) -> str:
    """A password may hold any of the marks that end a host's name, so the last @ counts unless a host comes first."""
    if "@" not in address:
        return address
    _, *query = re.split(r"[?#]", address, maxsplit=1)
    if query and "@" in query[0]:  # there is no telling where the host begins
        return HIDDEN
    authority, slash, path = address.partition("/")
    if not _names_a_revision(authority, path):
        return f"{HIDDEN}@{address.rpartition('@')[2]}"
    _, at, host = authority.rpartition("@")
    return f"{HIDDEN}@{host}{slash}{path}" if at else address


def _names_a_revision(authority: str, path: str) -> bool:
    """Whether the path has an @ as in git+https://host/repo@v1, and not as the end of a password with a slash."""
    before, at, after = path.rpartition("@")
    if not at or not _PLAIN_HOST.fullmatch(authority.rpartition("@")[2]):
        return False
    may_be_host = _SURELY_HOST.match(after) or (":" in authority and "/" in after)
    return before.endswith(".git") or not may_be_host


def _without_named_values(text: str) -> str:
    parts = []
    done = 0
    for match in _NAMED.finditer(text):
        if match.start() < done or not _announces_a_secret(match):
            continue
        if value := _VALUE.match(text, match.end()):
            parts += [text[done : value.start()], HIDDEN]
            done = value.end()
    return "".join(parts) + text[done:]


def _announces_a_secret(match: re.Match[str]) -> bool:
    if field := match["field"]:  # "KeyError: 'x'" and "unknown key: x" are sentences
        is_prose = field.lower() in ("key", "keys", "pass") or field.endswith(("Error", "Exception", "Warning"))
        return not is_prose and names_a_secret(field)
    return names_a_secret(match["assigned"] or match["flag"] or match["declared"])
