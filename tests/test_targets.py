import pytest

import tileflow as tfl


@pytest.mark.parametrize(
    ("name", "tiles", "kib", "peak_tflops"),
    [
        ("gc2", 1216, 256, 124.5),
        ("gc200", 1472, 624, 249.7),
        ("Bow", 1472, 624, 348.6),
        ("c600", 1472, 624, 280),
    ],
)
def test_built_in_machines_reach_their_published_peaks(name, tiles, kib, peak_tflops):
    target = tfl.target(name)
    assert (target.tiles, target.tile_memory) == (tiles, kib * 1024)
    assert tiles * target.flops_per_cycle * target.clock / 1e12 == pytest.approx(
        peak_tflops, rel=0.01
    )
    constants = vars(target).keys() - {"name", "ipus", "sources"}
    assert {target.sources[field].split(":")[0] for field in constants} <= {
        "documented",
        "fitted",
        "assumed",
    }


def test_fields_take_units():
    target = tfl.target(
        "gc200", tile_memory="1.5 MiB", clock="1.85ghz", exchange_bandwidth="8B/cycle", tiles="1e4"
    )
    assert (target.tile_memory, target.clock, target.exchange_bandwidth) == (1572864, 1.85e9, 8)
    assert target.tiles == 10_000
    assert tfl.target(host_bandwidth="32 Gbit/s").host_bandwidth == 4e9
    assert target.sources["clock"] == "assumed: set by the user"


@pytest.mark.parametrize(
    "text",
    [
        b'base = "gc2"\ntiles = 100\nclock = "2GHz"\n',
        b'\xef\xbb\xbf\r\n# mine\r\nBase="GC2"\r\n\r\n  TILES = "100"\r\nClock = 2e9',
    ],
)
def test_toml(tmp_path, text):
    (path := tmp_path / "mine.TOML").write_bytes(text)
    assert tfl.target(path) == tfl.target("gc2", name="mine", tiles=100, clock=2e9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tiles = ", "line 1|end of document"),
        ("tile_memry = 1", "Did you mean 'tile_memory'"),
        ("tiles = 1.5", "whole"),
        ("", "no field"),
    ],
)
def test_bad_toml(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(tfl.TileflowError, match=f"mine.toml.*({message})"):
        tfl.target(path)


@pytest.mark.parametrize(
    "fields",
    [
        {"tiles": 0},
        {"tiles": True},
        {"tiles": 10**9},
        {"workers": 4},
        {"clock": 1.85},
        {"clock": "nan"},
        {"clock": "2GiB"},
        {"tile_memory": "1e999"},
        {"host_bandwidth": "30Gb/s"},
        {"sync_cycles": -1},
        {"exchange_bandwidth": 0},
    ],
)
def test_bad_fields_are_named(fields):
    with pytest.raises(tfl.TileflowError, match=f"target.{next(iter(fields))} must be"):
        tfl.target("gc200", **fields)


def test_a_file_may_spell_a_field_in_any_way_but_only_once(tmp_path):
    (path := tmp_path / "mine.toml").write_text("Name = 'other'\nSync-Cycles = 7")
    assert (tfl.target(path).name, tfl.target(path).sync_cycles) == ("other", 7)
    path.write_text("tiles = 4\nTiles = 8")
    with pytest.raises(tfl.TileflowError, match="sets tiles twice"):
        tfl.target(path)


@pytest.mark.parametrize(
    ("line", "shown"), [("clock = 2GHz", "'clock = 2GHz'"), ("tiles =\xa08", r"'tiles =\\xa08'")]
)
def test_a_line_that_is_not_toml_is_quoted(tmp_path, line, shown):
    (path := tmp_path / "mine.toml").write_text(f"ipus = 2\n{line}\n", "utf-8")
    with pytest.raises(tfl.TileflowError, match=f"line 2.*{shown}"):
        tfl.target(path)
