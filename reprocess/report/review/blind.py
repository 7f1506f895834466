"""Labels of decoys, the injections and background events of a blind review, and their scores."""

from collections import defaultdict
from pathlib import Path

from reprocess.catalog.storage.records.labels import (
    LABELS_DIRECTORY,
    LabelRecord,
    LabelStore,
    compute_statuses,
)
from reprocess.catalog.tables import ROW_IDS
from reprocess.core.terminal import escape_control_characters

DECOY_DIRECTORY = f"{LABELS_DIRECTORY}/blind"  # no table of the catalogue reads it
INJECTION_PREFIX = ROW_IDS["injections"][1]
BACKGROUND_PREFIX = ROW_IDS["background"][1]
_CORRECT_LABELS = {
    INJECTION_PREFIX: ("injections recognised", ("burst", "pulsar")),
    BACKGROUND_PREFIX: ("background events rejected", ("interference", "noise")),
}


def read_decoy_labels(catalog: Path) -> list[LabelRecord]:
    """Each reviewer's last label of each decoy."""
    records = LabelStore(catalog, DECOY_DIRECTORY).read_records()
    statuses = compute_statuses(records.values())
    held = (record for key, record in records.items() if statuses[key] in ("current", "overruled"))
    return list({(record.labelled_by, record.candidate_id): record for record in held}.values())


def format_scores(catalog: Path) -> str:
    """How each reviewer labelled the decoys, followed by that reviewer's mistakes."""
    by_reviewer: dict[str, list[LabelRecord]] = defaultdict(list)
    for record in read_decoy_labels(catalog):
        by_reviewer[str(record.labelled_by)].append(record)
    lines = []
    for reviewer, records in sorted(by_reviewer.items()):
        scores, mistakes = [], []
        for prefix, (description, correct_labels) in _CORRECT_LABELS.items():
            shown = [record for record in records if record.candidate_id.startswith(prefix)]
            wrong = [record for record in shown if record.label not in correct_labels]
            scores.append(f"{len(shown) - len(wrong)} of {len(shown)} {description}")
            mistakes += [f"  {record.candidate_id} was labelled {record.label}" for record in wrong]
        lines += [f"{reviewer}: {', '.join(scores)}", *mistakes]
    return "\n".join(map(escape_control_characters, lines)) or "No decoy has been labelled."
