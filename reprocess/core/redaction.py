"""Remove passwords and tokens from the URLs in a text, before it is stored or printed."""

import re

# A query string ends at white space, at a quote, or at the `::` of a chained fsspec URL.
_QUERY = r"""(?:[^\s"<>:\\']|['\\][^\s"',)\]]|:[^\s"':])+"""
_UP_TO_QUERY = r"""[^\s"?#]*"""

# (pattern, replacement), applied in order. DuckDB applies them too, so they keep to RE2's syntax.
SUBSTITUTIONS = (
    # A password with an unescaped `/`, `?` or space. Digits alone after the colon are a port.
    (r"""://[^\s"/:@\[]*:\d*[^\d\s"',/:?)][^@\n]*@""", "://***@"),
    # All of the user info, since a token can stand in place of the user name.
    (r"""://[^\s"/?]*@""", "://***@"),
    (rf"((?i:https?)://{_UP_TO_QUERY}\?){_QUERY}", r"\1***"),
    # Elsewhere `?` can be a wildcard and `#` part of a file name, so require `name=value`.
    (rf"(://{_UP_TO_QUERY}[?#])[\w.%&-]+={_QUERY}", r"\1***"),
)


def redact(text: str) -> str:
    """`text` with `***` for each URL's user info and query string. It is idempotent."""
    if "://" in text:
        for pattern, replacement in SUBSTITUTIONS:
            text = re.sub(pattern, replacement, text)
    return text
