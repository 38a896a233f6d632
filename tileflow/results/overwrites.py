"""The check that a command's output would harm no file that the command reads."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tileflow.errors import TileflowError
from tileflow.parameters import split_member


def files_named(values: Iterable[object]) -> list[Path]:
    """The files and Zarr stores that any of these parameters' values name."""
    texts = {str(value) for value in values if isinstance(value, str | os.PathLike)}
    paths = [split_member(text)[0] for text in sorted(texts)]
    # Unlike Path's own methods, these take any text, however long.
    return [
        path
        for path in paths
        if os.path.isfile(path) or (path.suffix.lower() == ".zarr" and os.path.isdir(path))  # noqa: PTH112, PTH113
    ]


def refuse_overwriting(out: Path, sources: Iterable[Path]) -> None:
    """Refuse an output that is a source, holds one, or lies inside one, under whatever name."""
    for source in sources:
        for part in _with_links(source):
            if _is_within(part, out):
                harm = "replace"
            elif _is_within(out, part):
                harm = "change"
            else:
                continue
            raise TileflowError(
                f"writing {out} would {harm} {source}, which is being read; choose another name"
            )


def _with_links(source: Path) -> Iterator[Path]:
    """The source, and the links by which a Zarr store keeps some of its parts elsewhere."""
    yield source
    for folder, folders, files in os.walk(source, followlinks=True):
        children = [Path(folder, name) for name in folders + files]
        yield from (child for child in children if child.is_symlink())


def _is_within(inner: Path, outer: Path) -> bool:
    """Whether `inner` is `outer` or lies in it, either as it is written or where its links lead."""
    as_written, followed = Path(os.path.abspath(inner)), Path(os.path.realpath(inner))  # noqa: PTH100
    places = {as_written, *as_written.parents, followed, *followed.parents}
    return any(_is_same(place, outer) for place in places)


def _is_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them does not exist
        return False
