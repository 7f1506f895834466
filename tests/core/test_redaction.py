import json

import duckdb
import pytest

from reprocess.core.redaction import SUBSTITUTIONS, redact

CASES = {
    "https://ann:SECRET@host/a": "https://***@host/a",
    "https://SECRET@host:8080/a": "https://***@host:8080/a",
    "ftp://ann@site.org:SE@CRET@host/a": "ftp://***@host/a",
    "s3://KEY:SE/CR?ET@bucket/a": "s3://***@bucket/a",
    "https://ann:1SE CR'ET@host": "https://***@host",
    "HTTPS://host/a?SECRET": "HTTPS://host/a?***",
    "https://host?mail=a@b&t=SECRET": "https://host?***",
    "https://host/a#access_token=SECRET": "https://host/a#***",
    "az://box/a?sv=1&se=10:00&sig=SECRET": "az://box/a?***",
    "zip://*.sf::simplecache::https://a:SECRET@h/x.zip?t=SECRET": (
        "zip://*.sf::simplecache::https://***@h/x.zip?***"
    ),
    "tar://a?t=SECRET::s3://k:SECRET@b/x": "tar://a?***::s3://***@b/x",
    "run --archive 'https://h/a?t=SECRET' P1": "run --archive 'https://h/a?***' P1",
    "GET https://h/a?t=SECRET: 403, then http://a:SECRET@h": (
        "GET https://h/a?***: 403, then http://***@h"
    ),
}
WITHOUT_SECRETS = [
    "http://host:8080/a@b/c.sf",
    "http://[::1]:80/a@b",
    "s3://bucket/beam?.sf",
    "s3://bucket: write to a@b.org",
    "/data/a:b@c?d=e",
]


@pytest.mark.parametrize(("text", "expected"), [*CASES.items(), *((t, t) for t in WITHOUT_SECRETS)])
def test_python_and_sql_redact_alike(text, expected):
    assert redact(text) == redact(expected) == expected
    assert json.loads(redact(json.dumps([text, "a@b"]))) == [expected, "a@b"]
    for substitution in SUBSTITUTIONS:
        sql = "SELECT regexp_replace(?, ?, ?, 'g')"
        ((text,),) = duckdb.execute(sql, [text, *substitution]).fetchall()
    assert text == expected
