import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgym import cache
from kernelgym.runner import artifacts


def test_a_candidate_gets_back_its_own_builds_and_nobody_elses(gyms, untimed):
    def entry_seen(source):
        return gyms("cpp").score(untimed("relu"), source).feedback.rpartition("ValueError: ")[2].split()[0]

    source = "import os\nfrom kernelgym.runner import artifacts\n"
    source += "raise ValueError(artifacts.cached('one key', lambda: os.urandom(8)).hex())\n"
    first = entry_seen(source)
    assert entry_seen(source + "# another file\n") != first
    assert entry_seen(source) == first


def test_outside_a_runner_builds_are_files_and_damage_is_repaired(tmp_path):
    def build():
        return os.urandom(8)

    first = artifacts.cached(["source", "sm_90"], build)
    assert artifacts.cached(["source", "sm_90"], build) == first
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert artifacts.cached(["source", "sm_80"], build) != first
    file.write_bytes(file.read_bytes()[:-1])
    rebuilt = artifacts.cached(["source", "sm_90"], build)
    assert len(rebuilt) == 8 and rebuilt != first


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert artifacts.cached("key", lambda: b"built") == b"built"


@pytest.mark.parametrize(("limit", "value"), [("_SHELF_BYTES", 300), ("_SHELF_FILES", 2)])
def test_the_least_recently_used_files_go_first(limit, value, monkeypatch):
    monkeypatch.setattr(cache, limit, value)
    files = cache.FileCache(limit)
    for age, key in enumerate(("a1", "a2")):
        files.write(key, bytes(100))
        os.utime(files._folder / "a" / key, (age, age))
    files.read("a1")
    files.write("a3", bytes(100))
    assert [bool(files.read(key)) for key in ("a1", "a2", "a3")] == [True, False, True]


@given(st.binary(max_size=200))
def test_a_bundle_may_end_in_nonsense(nonsense):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(artifacts, "_hand_back", None)
        handed = []
        artifacts.adopt(b"", handed.append)
        artifacts.cached("key", lambda: b"built")
        artifacts.adopt(handed[0] + nonsense, handed.append)
        assert artifacts.cached("key", lambda: b"again") == b"built"
