"""Settings for matching known sources."""

from dataclasses import dataclass

from reprocess.core.settings import declare_option


@dataclass(frozen=True)
class SkySettings:
    psrcat: str = declare_option(
        "",
        "the ATNF Pulsar Catalogue's psrcat.db, or 'download' to fetch it once; "
        "if unset, $PSRCAT_FILE or an earlier download",
        changes_results=False,  # `reprocess crossmatch` updates existing rows
    )
    psrcat_url: str = declare_option(
        "https://www.atnf.csiro.au/research/pulsar/psrcat/downloads/psrcat_pkg.tar.gz",
        "the URL that 'download' fetches",
        changes_results=False,
    )
