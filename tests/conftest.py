import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from pathlib import Path

import pytest
from hosts import Hosts
from hypothesis import settings

import wasn

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def _folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a folder")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def real_speech():
    return _folder("WASN_TEST_SPEECH")


@pytest.fixture(scope="session")
def recorder_files():
    return _folder("WASN_TEST_FORMATS")


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A 10 s meeting as three files, with its truth."""
    out = tmp_path_factory.mktemp("exported") / "run"
    scene = {"duration_s": 10, "room.rt60_s": 0.25}
    wasn.run(set=scene, seed=3, separator="none", driver="memory", export=True, out=out)
    return out / "recordings"


@pytest.fixture(scope="session")
def files(exported):
    return [exported / f"{name}.wav" for name in "abc"]


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as hosts:
        yield hosts
