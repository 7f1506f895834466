"""`--zap-mhz` as users type it."""

import json
import logging
import random
import re

import pytest

from reprocess.core.settings_parser import restore_settings
from reprocess.errors import ReprocessError
from reprocess.pipeline.settings import read_settings
from reprocess.search.settings import SearchSettings
from reprocess.search.zap_list import format_zap_list, parse_zap_list


@pytest.mark.parametrize(
    "value",
    [
        "1500-1503,1420.4",
        " 1420.4 ; 1503 – 1500 ,",
        "1.4204GHz, 1.5-1.503 GHz",
        "1420400 kHz, 1500 MHz to 1503 MHz",
        "1.4204e3,1500:1503",
        [[1500, 1503], 1420.4],
        ((1420.4, 1420.4), (1500.0, 1503.0)),
    ],
)
def test_every_spelling_gives_the_stored_form(value):
    assert json.dumps(parse_zap_list(value)) == "[[1420.4, 1420.4], [1500.0, 1503.0]]"


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("1500,5-1503,5", "1500,5-1503"),
        ("1500-1503,25", "1500-1503,25"),
        ("1420,405", "1420,405"),
        ("1,420", "1"),
        ("1420.4 2", "1420.4 2"),
        ("1420.4 20", "1420.4 20"),
        ("1500-03", "1500-03"),
        ("1500-30", "1500-30"),
        ("1500-30MHz", "1500-30MHz"),
        ("150-1503", "150-1503"),
        ("1300,1.4-1.5", "1.4-1.5"),
        ("1420400000", "1420400000"),
        ("1420+-2", "1420+-2"),
        ("nan", "nan"),
    ],
)
def test_an_ambiguous_entry_is_named(tmp_path, text, entry):
    (tmp_path / "zap.txt").write_text(text)
    for value in (text, f"@{tmp_path}/zap.txt"):
        with pytest.raises(
            ReprocessError, match=re.escape(repr(text)) + "|" + re.escape(repr(entry))
        ):
            parse_zap_list(value)


def test_two_columns_are_a_range_only_in_a_file(tmp_path):
    (path := tmp_path / "zap.txt").write_text("1500\t1503\n")
    assert parse_zap_list(f"@{path}") == ((1500, 1503),)
    with pytest.raises(ReprocessError, match="a range or two frequencies"):
        parse_zap_list("1500 1503")
    for text, cause in [("1500,1503", "could be a range"), ("# nothing\n\n", "no entries")]:
        path.write_text(text)
        with pytest.raises(ReprocessError, match=cause):
            parse_zap_list(f"@{path}")


def test_printed_and_ascending_lists_parse_back():
    rng = random.Random(0)
    for _ in range(200):
        lows = {round(rng.uniform(700, 4000), rng.randint(0, 2)) for _ in range(5)}
        ranges = tuple((low, round(low + rng.choice([0, 3, 0.5]), 2)) for low in sorted(lows))
        text = format_zap_list(ranges)
        assert parse_zap_list(text) == parse_zap_list(text.replace(" ", "")) == ranges


def test_the_mask_is_printed(caplog):
    with caplog.at_level(logging.INFO, "reprocess"):
        read_settings({"zap_mhz": "1.5-1.503GHz,1420.4"})
    assert caplog.messages == ["Masking 1420.4, 1500-1503 MHz"]


def test_an_implausible_stored_range_can_be_restored_and_typed():
    settings = restore_settings(SearchSettings, {"zap_mhz": [[1.0, 1200.0]], "weights": "abc"})
    assert settings.zap_mhz == parse_zap_list("1-1200MHz") == ((1, 1200),)
