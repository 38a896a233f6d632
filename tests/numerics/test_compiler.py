import errno

import pytest
from numba.core import caching

from tileflow.numerics import jit


def fail_with(number):
    def fail(*arguments):
        raise OSError(number, "the disk refuses")

    return fail


def test_compiled_loops_are_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    assert jit(lambda x: x + 1)(2) == 3
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize(
    ("owner", "method", "number"),
    [
        (caching._CacheLocator, "ensure_cache_path", errno.EROFS),
        (caching.IndexDataCacheFile, "_open_for_write", errno.ENOSPC),
        (caching.IndexDataCacheFile, "_load_index", errno.EACCES),
    ],
)
def test_a_disk_that_refuses_costs_only_the_cache(owner, method, number, tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(owner, method, fail_with(number))
    assert jit(lambda x: x + 1)(2) == 3
    assert not list(tmp_path.rglob("*.nbc"))
