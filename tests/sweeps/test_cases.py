import pytest
import xarray as xr

import tileflow as tfl
from tileflow.sweeps.cases import read_cases
from tileflow.sweeps.subjects import subject_of

CLEAN = "case,size,keep\nsmall,64,0.5\nlarge one,4096,\n"
CASES = {"small": {"size": 64, "keep": 0.5}, "large one": {"size": 4096}}


def program(size=8, keep=1, seed=0):
    return tfl.build("dropout", size=size, keep=keep, tiles=2)


@pytest.fixture
def read(tmp_path):
    def read(text, workload="dropout"):
        (file := tmp_path / "cases.csv").write_bytes(text.encode("utf-8", "surrogateescape"))
        subject = subject_of(workload)
        return {
            case: {name: subject.value(name, cell) for name, cell in cells.items()}
            for case, cells in read_cases(file, subject).items()
        }

    return read


@pytest.mark.parametrize("workload", ["dropout", program])
def test_a_file_gives_the_sweep_that_a_dict_does(workload, tmp_path):
    (file := tmp_path / "cases.csv").write_text(CLEAN)
    xr.testing.assert_identical(tfl.sweep(workload, cases=file), tfl.sweep(workload, cases=CASES))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        "\n" + CLEAN.replace(",", "\t").replace("\n", "\n\n"),
        'Name, SIZE, Keep,\n"small", 64, .5,\n"large one", 4096 ,,\n,,,',
        "Sizes to try\n\n" + CLEAN,
        "Study,,\nDraft 2, March,\n" + CLEAN,
        "Size,,\n" + CLEAN,
        "One, two, three, four\n" + CLEAN.replace(",", ";"),
        "# typed by hand\n" + CLEAN + "# huge,9999999,1\n",
        CLEAN.replace("case", "Experiment"),
        CLEAN.replace("case", ""),
        CLEAN.replace("large", "case,size,keep\nlarge"),
        ",case,size,keep\n0,small,64,0.5\n1,large one,4096,\n",
        'case,size,keep,Notes\nsmall,64,0.5,"first, and\nbest"\nlarge one,4096,,\n',
        CLEAN + "Total,4160,0.5\n",
        CLEAN + "\nSum:,4160,\n",
        CLEAN + "TOTAL,4160,\nAverage,2080,\n",
    ],
)
@pytest.mark.parametrize("workload", ["dropout", program])
def test_cases_as_people_save_them(read, text, workload):
    assert read(text, workload) == CASES


def test_digits_may_be_grouped_where_only_one_reading_suits(read):
    assert read('size,keep\n"4,096","0,5"\n"1,048,576",1.000') == {
        "1": {"size": 4096, "keep": 0.5},
        "2": {"size": 2**20, "keep": 1},
    }
    assert read("size;keep\n4.096;1,000") == {"1": {"size": 4096, "keep": 1}}
    assert read("size;keep\n8.000;0.5") == {"1": {"size": 8, "keep": 0.5}}


def test_rows_that_only_look_like_totals_are_cases(read):
    assert [*read("size\n1\n2\n3")] == ["1", "2", "3"]
    assert [*read("case,size\ntotal,1\nmean,5\nsum,9")] == ["total", "mean", "sum"]


@pytest.mark.parametrize("last", [",4160,0.5", "all,4160,", "average,2080,"])
def test_a_summary_that_could_be_a_case_is_not_left_out_in_silence(read, last):
    with pytest.warns(tfl.TileflowWarning, match="line 4 is left out"):
        assert read(CLEAN + last) == CASES


@pytest.mark.parametrize("separator", ";\t")
def test_a_real_number_with_three_decimals_keeps_its_point(read, separator):
    text = "case,a\nx,1.125\ny,2.250".replace(",", separator)
    with pytest.warns(tfl.TileflowWarning, match="could be 1.125 or 1125") as caught:
        assert read(text, "scaled-add") == {"x": {"a": 1.125}, "y": {"a": 2.25}}
    assert len(caught) == 1
    with pytest.raises(tfl.TileflowError, match=r"could be 1\.125 or 1125"):
        read(f"{text}\nz{separator}0,5", "scaled-add")


def test_a_function_gets_text_with_commas_unless_it_asks_for_a_number(read):
    def layers(unknown, scale: float, shape: str, strides="1,1", keep=1.0):
        raise AssertionError("only its parameters are read")

    assert read("scale;shape;strides;keep\n0,5;64,128;3,5;0,25", layers) == {
        "1": {"scale": 0.5, "shape": "64,128", "strides": "3,5", "keep": 0.25}
    }
    with pytest.warns(tfl.TileflowWarning, match="unknown gets '3,5' as text"):
        assert read("case;unknown\na;3,5", layers) == {"a": {"unknown": "3,5"}}


def test_a_footnote_that_is_read_as_a_case_is_pointed_out(read):
    assert read(CLEAN + "defaults,,\n")["defaults"] == {}
    with pytest.warns(tfl.TileflowWarning, match="line 5 is read as a case"):
        read(CLEAN + "\nSource: our paper,,\n")


def test_numbers_that_name_the_cases_are_pointed_out(read):
    assert read("layer,size\n1,8\n2,9") == {"1": {"size": 8}, "2": {"size": 9}}
    with pytest.warns(tfl.TileflowWarning, match="'width' is no parameter"):
        assert [*read("width,size\n512,8")] == ["512"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a row for each case"),
        ("case,size\na,1,000", "line 2: .* do not match .* needs quotes"),
        ("case,size,tiles\n\na,1", "line 3: .* do not match"),
        ("case,size\na,1\na,2", "line 3: it has two cases named 'a'"),
        ("size,Size\n1,2", "two columns for size"),
        ("case,size,owner\na,1,me", "line 1, column 3: unknown dropout parameter 'owner'"),
        ("sise,keep\n64,1", "column 1: .*Did you mean 'size'"),
        ("clock,keep\n1GHz,1", "write target.clock"),
        ("A title\ncase,size\na,many", "line 3, column 2: size must be .* not 'many'"),
        ("case;size\na;1.000", "line 2, column 2: .* could be 1 or 1000"),
        ("case,size\na,1\nb,2\nTotal,7", "line 4: 'Total' looks like a row of totals"),
        ('case,size\n"a,1\nb,2', "line 2: its quotes"),
        ("case,size\ncaf\udce9,1", "line 2 is not UTF-8"),
    ],
)
def test_bad_cases(read, text, message):
    with pytest.raises(tfl.TileflowError, match=message):
        read(text)
