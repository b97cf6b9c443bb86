"""Nothing is replaced or deleted but our own, unchanged files."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from nodeproof.errors import InputError
from nodeproof.support import writing
from nodeproof.support.state_folder import default_folder, state_path
from nodeproof.support.writing import Kind, OwnFile

REPORT = Kind("report", lambda head: head.startswith(b"<ours>"))


@pytest.fixture
def path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "file"


def unsupported(*_: object) -> None:
    raise OSError(errno.ENOTSUP, "Operation not supported")


def mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("hard_links", [True, False])
def test_creation_replaces_nothing(path: Path, monkeypatch: pytest.MonkeyPatch, hard_links: bool) -> None:
    if not hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    writing.check_new(path)
    writing.create(path, b"first", private=True)
    for attempt in (writing.check_new, lambda path: writing.create(path, b"second"), lambda p: OwnFile(p).write(b"x")):
        with pytest.raises(InputError, match="already exists"):
            attempt(path)
    assert (path.read_bytes(), mode(path), list(path.parent.iterdir())) == (b"first", 0o600, [path])


def test_a_file_that_appears_during_the_writing_stays(path: Path) -> None:
    with pytest.raises(InputError), writing.creating(path):
        path.write_bytes(b"theirs")
    assert path.read_bytes() == b"theirs"


def test_an_empty_file_has_nothing_to_lose(path: Path) -> None:
    assert writing.claim(path)
    assert not writing.claim(path)
    writing.create(path, b"a")
    writing.append(path, b"b")
    assert path.read_bytes() == b"ab"


@pytest.mark.parametrize("lacking", ["attributes", "home"])
def test_our_own_file_is_replaced(path: Path, monkeypatch: pytest.MonkeyPatch, lacking: str) -> None:
    if lacking == "attributes":
        monkeypatch.setattr(os, "setxattr", unsupported)
    else:
        monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
        try:
            os.setxattr(path.parent, "user.test", b"")
        except OSError:
            pytest.skip("this file system has no extended attributes")
    writing.replace_own(path, b"n1\n", REPORT)
    writing.replace_own(path, b"n2\n", REPORT)
    assert path.read_bytes() == b"n2\n"
    writing.delete_own(path, REPORT)
    assert not path.exists()


@pytest.mark.parametrize("history", ["theirs", "edited", "edited by renaming", "another kind"])
def test_any_other_file_stays(path: Path, history: str) -> None:
    if history == "another kind":
        writing.replace_own(path, b"precious", Kind("summary"))
    elif history == "theirs":
        path.write_bytes(b"precious")
    else:
        writing.replace_own(path, b"<ours>", REPORT)
        if history == "edited by renaming":
            path.unlink()
        path.write_bytes(b"<ours> precious")
    with pytest.raises(InputError):
        writing.check_replaceable(path, REPORT)
    with pytest.raises(InputError):
        writing.replace_own(path, b"new", REPORT)
    writing.delete_own(path, REPORT)
    assert path.read_bytes().endswith(b"precious")


def test_an_unsealed_file_is_known_by_its_content_but_an_input_is_never_replaced(path: Path) -> None:
    path.write_bytes(b"<ours> old")
    with pytest.raises(InputError, match="one of the inputs"):
        writing.check_replaceable(path, REPORT, [path])
    writing.replace_own(path, b"new", REPORT)
    assert path.read_bytes() == b"new"


def test_an_own_file_replaces_only_its_last_writing(path: Path) -> None:
    own = OwnFile(path)
    own.write(b"1")
    own.write(b"2")
    OwnFile.resumed(path).write(b"33")
    with pytest.raises(InputError):
        own.write(b"4")
    own.delete()
    assert path.read_bytes() == b"33"


def test_a_lock_keeps_others_out_and_sweeps_only_abandoned_partial_files(path: Path) -> None:
    folder = path.parent
    (folder / f".{'0' * 32}.partial").write_bytes(b"killed")
    (folder / ".mine.partial").write_bytes(b"theirs")
    with writing.creating(path), writing.locked(folder), pytest.raises(InputError, match="in use"):
        writing.locked(folder).__enter__()
    assert sorted(each.name for each in folder.iterdir()) == [".mine.partial", "file"]


def test_no_two_runs_get_one_folder(path: Path) -> None:
    first, second = writing.new_folder(path), writing.new_folder(path)
    assert (first.name, second.name) == ("file", "file-2")
    with pytest.raises(InputError):
        writing.rename_new(first, second)


def test_the_state_folder_is_private_even_if_it_was_open(path: Path) -> None:
    state_path().mkdir(mode=0o755, parents=True)
    assert mode(default_folder().parent) == 0o700
    shutil.rmtree(state_path())
    assert mode(default_folder().parent) == 0o700


def test_a_disk_is_never_taken_for_an_output_file(tmp_path):
    try:
        os.mknod(disk := tmp_path / "disk", stat.S_IFBLK | 0o600, os.makedev(4095, 0))  # no driver has this number
    except PermissionError:
        pytest.skip("making a device node needs root")
    with pytest.raises(InputError, match="is a disk"):
        writing.create(disk, b"report")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    writing.create(pipe, b"new")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"new", True)
    os.close(reader)


def test_a_descriptor_keeps_what_was_written_to_it(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as file:
        file.write(b"old ")
        writing.create(Path(f"/dev/fd/{file.fileno()}"), b"new")
    assert (tmp_path / "log").read_text() == "old new"


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    writing.create(link, b"new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a link away")
def test_another_user_s_link_is_not_followed(tmp_path):
    (real := tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to(real)
    os.lchown(link, 65534, 65534)
    with pytest.raises(InputError, match="another user"):
        writing.replace_own(link, b"new", Kind("anything", bool))
    assert (real.read_text(), link.is_symlink()) == ("old", True)


@pytest.mark.parametrize("name", ["file/run.json", "file/deeper/run.json"])
def test_a_file_in_place_of_a_folder_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot be written: .*/file is no folder$"):
        writing.create(tmp_path / name, b"")
