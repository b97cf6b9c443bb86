"""Hide the secrets in a URL or a line of text, before it is shown or saved.

Hide first and shorten afterwards: half a URL no longer shows where its password is.
"""

import re

HIDDEN = "***"

# Every pattern starts at the edge of a word or at a fixed mark, so that a long line takes linear time.
_URL = re.compile(r"(?<=:)//(?:(?!://)\S)+")  # from the end of its scheme, as far as the next URL
_PLAIN_HOST = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[\da-f:.]+\]|)(:\d+)?", re.IGNORECASE)
_CLOSING = "'\")>,;."  # these end the sentence or the quotation, not the URL
# conda's channels, and the two hosted indexes that put the token first in the path.
_TOKEN_IN_PATH = re.compile(r"(/t/|\.fury\.io/(?=[^/]+/[^/])|dl\.cloudsmith\.io/(?!public/|basic/))[^/\s]+")

_BARE_USER = re.compile(r"(?<![^\s='\"])[\w.%-]+:(?!//)[^\s@='\"]+@(?!sha\d+:)(?=[\w\[])")  # me:password@proxy:3128

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|credential|(api|access|secret|private|license|auth)key).*"
    r"|keys?|pass|pwd|pat|auth|authorization|creds?|cookie"
)
_HARMLESS_WORD = re.compile(r"tokens|tokeniz.*|.+tokens|tiktoken|secretstorage")
_VALUE = re.compile(r"""(?:"(?:\\.|[^"\\])*"?|'[^']*'?|\\.|[^\s"'\\])+""")  # one word of a shell
_NAMED = re.compile(
    r"""(?<![\w.-])(?:
        (?P<assigned>[\w.-]+)["']?[ \t]*=(?!=)[ \t]*                   # NAME=value
      | (?P<field>[\w.-]+)(?:["']:[ \t]*|:[ \t]+)                      # name: value, as in YAML, JSON and headers
      | (?P<flag>--[\w-]+)[ \t]+(?!-)                                  # --flag value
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
    query = f"?{HIDDEN}" if mark else ""
    return scheme + slashes + _KNOWN_SHAPES.sub(HIDDEN, _without_named_values(address)) + query


def hide_in_text(text: str) -> str:
    """The text without the secrets in its URLs, the values that are named as secrets, and well-known tokens."""
    text = _URL.sub(_hide_found_url, text)
    text = _BARE_USER.sub(f"{HIDDEN}@", text)
    text = _ANNOUNCED.sub(rf"\1{HIDDEN}", text)
    text = _without_named_values(text)
    return _KNOWN_SHAPES.sub(HIDDEN, text)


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
    before_query, *query = re.split(r"[?#]", address, maxsplit=1)
    if query and "@" in query[0]:  # there is no telling where the host begins
        return HIDDEN
    authority, slash, path = address.partition("/")
    if "@" in before_query.partition("/")[0]:
        return f"{HIDDEN}@{authority.rpartition('@')[2]}{slash}{path}"
    if _PLAIN_HOST.fullmatch(authority):  # the @ names a revision, as in git+https://host/repo@v1
        return address
    return f"{HIDDEN}@{address.rpartition('@')[2]}"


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
