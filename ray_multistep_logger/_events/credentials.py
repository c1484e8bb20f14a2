"""Telling credentials from hyperparameters. In doubt it hides: a lost column costs less."""

import re

# Names are matched in snake case.
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private)_?key|connection_string"
)
_SECRET_IF_TEXT = re.compile(
    r"(^|_)(auth|authorization|cookies?|pwd)(_|$)|(token|_key|(^|_)pass|api_tokens)_?\d*$"
)
_HARMLESS = re.compile(
    r"(^|_)((bos|cls|eos|mask|pad|sep|unk|start|end|stop|image)_token"
    r"|(sort|group|metric|monitor|step|input|output|label|target|text|image|obs|data)_key)$"
)
_SUSPECT_NAME = re.compile(r"(^|_)(keys?|tokens?)(_|$)")
_RANDOM_LOOKING = re.compile(r"(?=[A-Za-z0-9+/]*\d)[A-Za-z0-9+/]{16}")
_SECRET_TEXT = re.compile(
    r"://[^/\s:@]*:[^\s@]+@|https?://[^/\s@]+@|[?&][\w-]*sig(nature)?=|\bbearer \S|PRIVATE KEY-"
    r"|\b(sk-|ghp_|github_pat_|hf_|xox.-|AKIA)(?=[\w-]*\d)[\w-]{16}",
    re.IGNORECASE,
)
# Inside a list's or an object's text: name=x, 'name': x, ('name', x) and --name x.
_INNER_NAME = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+)(?:\s*[=:]|['"]\s*[:,])|(--[\w-]+)\s)[\w.-]+['"]?[\s=:,]*"""
    r"(?=(\d+\b|None\b|True\b|False\b)?)"
)


def is_credential(path: str, value: object, shown: object) -> bool:
    """`shown` is the boolean, number or text that would be written for `value`."""
    if value is None or isinstance(shown, bool):
        return False
    if not isinstance(shown, str):
        return _names_secret(path, None)
    return (
        _names_secret(path, shown)
        or _SECRET_TEXT.search(shown) is not None
        or any(
            _names_secret(name or flag, None if plain else shown)
            for name, flag, plain in _INNER_NAME.findall(shown)
        )
    )


def _names_secret(name: str, text: str | None) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _SECRET_NAME.search(words):
        return True
    if text is None or _HARMLESS.search(words):
        return False
    suspect = _SUSPECT_NAME.search(words) and _RANDOM_LOOKING.search(text)
    return bool(suspect or _SECRET_IF_TEXT.search(words))
