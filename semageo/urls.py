"""URL parsing, and the removal of credentials from names and messages."""

import re
from collections import Counter
from collections.abc import Sequence
from urllib.parse import parse_qs, unquote

_REMOTE = re.compile(r"\w\w://|/vsi(curl|s3|gs|az|adls|oss|swift)")
# pathlib collapses the two slashes of a URL that was given as a path, and reverses them on Windows.
_SCHEME = r"(?:(?<=\w\w)://|(?:(?<=http)|(?<=https)|(?<=ftp)):[/\\])"
# Users also leave `/`, `?`, `#`, `@` and spaces in a password unescaped. `host:port` and `C:/` are not `user:password`.
_USER_INFO = re.compile(
    rf"({_SCHEME})(?:[^/?#\s:\[]*:(?!\d+(?:[/\\?\s;,)']|$)|[/\\])(?:(?!://)[^@\n])*@)?(?:[^/\\?#\s]*@)?", re.IGNORECASE
)
# A query ends at whitespace, unless another `&key=` follows on the line before the next URL does.
_QUERY_BODY = r"\S*(?:(?:(?!://)[^\n])*&[\w.;-]+=\S*)?"
_QUERY_OF_URL = re.compile(rf"((?:{_SCHEME}|/vsi)[^?\s]*)(\?{_QUERY_BODY})", re.IGNORECASE)
# Matches where the start of the URL is unknown: after a space in its path, or when GDAL quotes only the file name.
_DETACHED_QUERY = re.compile(rf"(\.\w+(?=\?\w)|(?=[?#][\w.%&-]+=))([?#]{_QUERY_BODY})")
_CONNECTION_SECRET = re.compile(r"\b(password|pwd|api_?key)=('[^']*'|[^\s,;']+)", re.IGNORECASE)
_SIGNING_PARAMETER = re.compile(
    r"x-amz-.*|x-goog-.*|x-oss-.*|.*(token|signature|accesskeyid|accessid|api_?key)|expires|policy|key-pair-id|"
    r"key(name)?|sig|s[eiprstv]|s(ip|pr|rt|dd|es|aoid|uoid|cid)|sk(oid|tid|[estv])",
    re.IGNORECASE,
)


def is_remote(uri: str) -> bool:
    return bool(_REMOTE.search(uri))


def _drop_query(match: re.Match[str]) -> str:
    """Keep the text before the query and the punctuation that closes it in a sentence."""
    return match[1] + match[2][len(match[2].rstrip("'\"),;:")) :]


def redact(text: str) -> str:
    """Remove user info, queries and connection passwords from free text. Every error, warning and log passes here."""
    text = _QUERY_OF_URL.sub(_drop_query, _USER_INFO.sub(r"\1", text))
    return _CONNECTION_SECRET.sub(r"\1=***", _DETACHED_QUERY.sub(_drop_query, text))


def redact_location(location: str) -> str:
    """Return the display name of one path or URL. Unlike in free text, the query extends to the end."""
    if location.startswith("/vsicurl?"):
        location = "/vsicurl/" + parse_qs(location.partition("?")[2]).get("url", [""])[0]
    if not is_remote(location):
        return redact(location) if re.match(r"\w\w+:", location) else location
    return redact(_USER_INFO.sub(r"\1", location).partition("?")[0])


def number_duplicate_names(names: Sequence[str]) -> list[str]:
    """Append ` (1)`, ` (2)` and so on to equal names, such as those of URLs that differ only in their query."""
    totals, numbers = Counter(names), Counter[str]()
    numbered_names = []
    for name in names:
        numbers[name] += 1
        numbered_names.append(f"{name} ({numbers[name]})" if totals[name] > 1 else name)
    return numbered_names


def strip_signature(location: str) -> str:
    """Return a value that identifies the resource across renewed signatures. Hash it: other secrets may remain."""
    if not is_remote(location):
        return location
    parameters = unquote(location.partition("?")[2]).replace("?", "&").split("&")
    selectors = [entry for entry in parameters if not _SIGNING_PARAMETER.fullmatch(entry.partition("=")[0])]
    return f"{redact_location(location)}?{'&'.join(sorted(selectors))}".rstrip("?")
