"""The file beside a sweep's store, in which each point is noted at once as a line of JSON.

A line maps a point's key to its record. One journal can outlive several releases, so a line also
has its own `schema_version`, unless that is 1.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tileflow.errors import TileflowError, cause, reading
from tileflow.results import migrations
from tileflow.results.points import Record


def journal_of(store: Path) -> Path:
    return store.with_name(f"{store.name}.points")


def write_journal(store: Path, records: Mapping[str, Record]) -> None:
    """Append the records. Each line is led by a line end, in case the last write was cut short."""
    version = migrations.schema_version()
    stamp = {"schema_version": version} if version > 1 else {}
    lines = [json.dumps({**stamp, key: record}) for key, record in records.items()]
    try:
        with journal_of(store).open("a", encoding="utf-8") as file:
            file.writelines(f"\n{line}" for line in lines)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise TileflowError(f"cannot write {journal_of(store)}: {cause(error)}") from None


def read_journal(store: Path) -> dict[str, Record]:
    """The latest record of each point, in today's schema."""
    records: dict[str, Record] = {}
    with reading(journal_of(store)):
        try:
            lines = journal_of(store).read_bytes().splitlines()
        except FileNotFoundError:
            return {}
        for line in lines:
            records |= _records_in(line)
    return records


def _records_in(line: bytes) -> dict[str, Record]:
    """A line that is cut short or damaged has none, so its point is computed again."""
    try:
        entries = dict(json.loads(line))
    except (ValueError, TypeError):
        return {}
    version = entries.pop("schema_version", 1)
    if not migrations.is_readable(version):
        raise ValueError(f"it has points of schema version {version}; upgrade tileflow")
    return {
        key: migrations.upgrade_record(record, version)
        for key, record in entries.items()
        if isinstance(record, dict) and "status" in record
    }
