"""Who can read tape files, and the pages that are made from them."""

import os
import stat

import pytest

import msgflux as mf
from msgflux.cli import main
from msgflux.observe import FlightRecorder
from tests.support import require

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def other_group():
    groups = {4242} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    require(groups, "needs a user who is in a second group")
    return min(groups)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def save(path):
    with mf.Tape(values=True) as tape, mf.traced("step", "a customer's text"):
        pass
    tape.save(path)
    return path


def record(folder):
    recorder = FlightRecorder(folder, sample=1)
    with mf.ExecutionContext(hooks=[recorder]), mf.traced("step"):
        pass
    recorder.close()
    [file] = folder.glob("2*.gz")
    return file


def every_kind_of_file(folder):
    tape = save(folder / "tape.jsonl")
    for command in ("view", "export"):
        with pytest.raises(SystemExit):
            main([command, str(tape), "-o", str(folder / command)])
    return tape, save(folder / "tape.jsonl.gz"), record(folder), folder / "view", folder / "export"


@pytest.mark.parametrize(
    ("folder_mode", "chosen_group", "umask", "shared"),
    [
        (0o755, False, 0o022, False),
        (0o775, False, 0o002, False),
        (0o750, False, 0o027, False),
        (0o777, False, 0o000, False),
        (0o1777, False, 0o022, False),
        (0o1777, True, 0o022, False),
        (0o755, True, 0o022, False),
        (0o2700, False, 0o022, False),
        (0o2770, False, 0o077, False),
        (0o2770, False, 0o022, True),
        (0o2777, True, 0o000, True),
        (0o775, True, 0o002, True),
        (0o750, True, 0o027, True),
    ],
    ids=lambda value: str(value) if isinstance(value, bool) else oct(value),
)
def test_only_a_folder_that_was_set_up_for_it_shares_files(
    tmp_path, folder_mode, chosen_group, umask, shared
):
    os.chown(tmp_path, -1, other_group() if chosen_group else os.getegid())
    tmp_path.chmod(folder_mode)
    os.umask(umask)
    files = [*every_kind_of_file(tmp_path), record(tmp_path / "made")]
    assert {mode(file) for file in files} == {0o640 if shared else 0o600}
    assert mode(tmp_path / "made") & 0o057 == (0o050 if shared else 0)
    assert mode(tmp_path) == folder_mode
    if shared:
        assert {file.stat().st_gid for file in files} == {tmp_path.stat().st_gid}


def test_a_file_that_cannot_have_the_folders_group_stays_private(tmp_path, monkeypatch):
    def refuse(*args):
        raise PermissionError

    os.chown(tmp_path, -1, other_group())
    tmp_path.chmod(0o770)
    monkeypatch.setattr(os, "fchown", refuse)
    monkeypatch.setattr(os, "chown", refuse)
    assert {mode(file) for file in every_kind_of_file(tmp_path)} == {0o600}
    assert mode(record(tmp_path / "made").parent) == 0o700


@pytest.mark.parametrize(
    ("folder_mode", "before", "after"),
    [(0o755, 0o644, 0o600), (0o2770, 0o666, 0o640), (0o2770, 0o600, 0o600)],
)
def test_saving_over_a_file_opens_it_to_no_one_new(tmp_path, folder_mode, before, after):
    tmp_path.chmod(folder_mode)
    (path := tmp_path / "tape.jsonl").touch()
    path.chmod(before)
    assert mode(save(path)) == after


def test_a_link_is_judged_by_the_folder_that_it_points_into(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o2770)
    (shared / "link.jsonl").symlink_to(tmp_path / "tape.jsonl")
    assert mode(save(shared / "link.jsonl")) == 0o600


def test_an_unfinished_file_is_private_too(tmp_path, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda _: modes.extend(map(mode, tmp_path.glob(".*.tmp"))))
    every_kind_of_file(tmp_path)
    assert modes == [0o600] * 5
