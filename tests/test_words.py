"""cpWER, with the smallest Whisper."""

import shutil

import pytest
from support import RATE, simulate, voice

import wasn
from wasn.scenarios.scoring.whisper import RECOGNIZERS
from wasn.scenarios.scoring.words import WORDS, word_errors

pytestmark = pytest.mark.words
TINY = "whisper:model=openai/whisper-tiny,language=en"


@pytest.fixture(scope="module")
def run():
    return simulate(changes={"talkers.count": 2}, seed=1, export=True, recognizer=TINY)


def test_known_errors():
    def errors(found):
        true = {"ann": "It is twenty-one, Mr. Bell!", "bob": "the colour red today now"}
        return [word_errors(RECOGNIZERS.parse(TINY), true, found, [])[key] for key in WORDS]

    right = {"x": "The color red today, now.", "y": "it's 21 mister bell"}
    assert errors(right) == [0, 0, 0, 0]
    assert errors(right | {"x": "the color bed today"}) == [20, 10, 10, 0]
    assert errors({"x": right["x"]}) == [50, 0, 50, 0] and errors({}) == [100, 0, 100, 0]
    assert errors(right | {"z": "red"}) == [10, 0, 0, 10]


def test_a_model_from_a_folder_hears_a_bundled_voice(tmp_path):
    for part in RECOGNIZERS.parse(TINY).load():
        part.save_pretrained(tmp_path)
    assert (
        "a little to the left"
        in RECOGNIZERS.parse(f"whisper:model={tmp_path}").transcribe(voice()[: 6 * RATE], RATE).lower()
    )
    (tmp_path / "config.json").unlink()
    for text, cause in (
        (f"whisper:model={tmp_path}/", "cannot load the Whisper model"),
        ("whisper:language=x", "unknown"),
    ):
        with pytest.raises(wasn.BadInput, match=cause):
            RECOGNIZERS.parse(text).load()


def test_a_run_and_its_export_agree_and_say_whose_labels_they_are(run):
    texts = run.scores["transcripts"]
    assert run.scores["cpwer_percent"] < 30 and texts["model_labelled"] == ["talker_1", "talker_2"]
    assert all(len(text.split()) > 10 for text in texts["true"].values())
    assert "model-labelled" in (run.folder / "report.html").read_text()
    scores = wasn.score(run, run.folder / "recordings", recognizer=TINY)
    assert scores["cpwer_percent"] == pytest.approx(run.scores["cpwer_percent"], abs=5)


def test_own_transcripts_take_the_place_of_the_model_s(run, tmp_path):
    for name, text in zip(("ann", "bob"), run.scores["transcripts"]["found"].values(), strict=True):
        (tmp_path / f"{name}.txt").write_text(text.upper(), "utf-8-sig")
    scores = wasn.score(run, tmp_path, recognizer=TINY)
    assert scores["cpwer_percent"] < 5 and not scores["transcripts"]["model_labelled"]
    for name in ("ann", "bob", "cy"):
        shutil.copy(run.folder / "recordings/truth/talker_1.wav", tmp_path / f"{name}.wav")
    scores = wasn.score(run, tmp_path, recognizer=TINY)
    assert scores["transcripts"]["model_labelled"] == ["cy"] and scores["deletion_percent"] > 20
