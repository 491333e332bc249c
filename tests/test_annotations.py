from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wasn import BadInput
from wasn.scenarios.scoring.annotations import as_turns, read_rttm, read_stm, read_uem, rttm
from wasn.scoring.folder import TruthFolder

TURNS = {"Zoë": [(0.5, 2.0), (4.0, 5.25)], "bob": [(1.5, 3.0)]}
RTTM = rttm("day one", TURNS)
STM = "day 1 bob 1.5 3 <o,f0,male> yes\nday 1 Zoë 4 5.25 and go\nday 1 Zoë 0.5 2 Stop,\nday 1 inter_segment_gap 3 4\n"
SAVED = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cr, and no last one": lambda text: text.strip().replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", "\t\n").encode(),
    "comments": lambda text: (";; made by\n\n  # me\n" + text.replace("\n", "  # checked\n")).encode(),
    "joined": lambda text: b"".join(line.encode("utf-8-sig") for line in reversed(text.splitlines(True))),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_however_it_is_saved_a_file_says_the_same(tmp_path, save):
    for name, text in (("a.RTTM", RTTM), ("a.stm", STM), ("cy.txt", "Hello there\n")):
        (folder := tmp_path / name.replace(".", "-")).mkdir()
        (folder / name).write_bytes(save(text))
        turns, texts = TruthFolder.open(folder).annotations("laptop")
        assert turns == ({} if name == "cy.txt" else TURNS)
        assert {talker: text.split() for talker, text in texts.items()} == {
            "a.RTTM": {},
            "a.stm": {"Zoë": ["Stop,", "and", "go"], "bob": ["yes"]},
            "cy.txt": {"cy": ["Hello", "there"]},
        }[name]


def test_other_lines_short_lines_and_names_with_spaces(tmp_path):
    (path := tmp_path / "a.rttm").write_text(
        "SPKR-INFO m 1 <NA> <NA> <NA> unknown A <NA> <NA>\nSPEAKER m 1 0 1 <NA> <NA> A\n"
        "SPEAKER m 1 0.5 1e0 <NA> <NA> A 0.9 <NA>\nSPEAKER m 1 2 1 <NA> <NA> Speaker 2 <NA> <NA>\n"
    )
    assert as_turns(read_rttm(path)["m"]) == {"A": [(0, 1.5)], "Speaker 2": [(2, 3)]}


def test_among_several_recordings_the_clock_names_one(tmp_path):
    (tmp_path / "all.rttm").write_text(rttm("other", {"x": [(0, 9)]}) + RTTM, "utf-8")
    assert TruthFolder.open(tmp_path).annotations("day one")[0] == TURNS
    with pytest.raises(BadInput, match="several recordings"):
        TruthFolder.open(tmp_path).annotations("laptop")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.rttm", b"\nSPEAKER m 1 0,5 1 <NA> <NA> A", "line 2: '0,5' is not a time"),
        ("a.rttm", b"SPEAKER m 1 0 -1 <NA> <NA> A", "'-1' is not a time"),
        ("a.rttm", b"SPEAKER m 1 nan 1 <NA> <NA> A", "'nan' is not a time"),
        ("a.rttm", b"0.5\t2.0\tann", "line 1: expected SPEAKER recording"),
        ("a.rttm", b"SPEAKR m 1 0 1 <NA> <NA> A", "not 'SPEAKR'"),
        ("a.rttm", b";; nothing", "no line with a time"),
        ("a.stm", b"m 1 ann 2 1 hello", "ends before it starts"),
        ("ann.txt", b"caf\xe9", "UTF-8"),
        ("ann.txt", b"0.5\t2.0\thello\n", "times in it"),
        ("ann.wav", b"RIFF", "ann.wav"),
        ("truth.json", b'{"nodes": [{"name": "a", "time_map": [[0, 1]]}]}', "not as `wasn run --export` writes it"),
        ("README.txt", b"hello", "holds no references"),
    ],
)
def test_a_bad_file_is_named_in_one_line(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadInput, match=cause) as error:
        TruthFolder.open(tmp_path).annotations("a")
    assert "\n" not in str(error.value)


FIELDS = st.sampled_from(["SPEAKER", "<NA>", "1", "2.5", "-1", "inf", "1e400", ";;", "#", "\n", "<", "\ufeff", "٣"])
LINES = st.lists(st.tuples(st.integers(0, 9), FIELDS), max_size=3)


@given(st.sampled_from([RTTM, STM, "m 1 0 5\n"]), LINES, st.binary(max_size=2))
def test_damaged_files_are_read_or_refused(tmp_path_factory, text, changes, tail):
    fields = text.split(" ")
    for place, field in changes:
        fields[place % len(fields)] = field
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(" ".join(fields).encode() + tail)
    for read in (read_rttm, read_stm, read_uem):
        with suppress(BadInput):
            assert all(0 <= line[0] <= line[1] < 1e8 for lines in read(path).values() for line in lines)
