"""Errors whose message is meant for the user, and shown without a traceback."""


class ReprocessError(Exception):
    """Something that the user can put right. The message names the cause."""


class NotSearchData(ReprocessError):
    """The file holds no search-mode data. It is `skipped`, and not tried again."""


class BadFile(ReprocessError):
    """The file should hold data and cannot be read. It is `failed`, and tried again."""


class Unavailable(ReprocessError):
    """The file cannot be had now: on tape, under embargo or out of reach. It is tried again."""
