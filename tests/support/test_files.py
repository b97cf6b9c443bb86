"""Writing a file whole, where its path is not a plain file."""

import os
import stat
from pathlib import Path

import pytest

from nodeproof.errors import InputError
from nodeproof.support.files import read_lines, read_text, write_atomically


def test_a_disk_is_never_taken_for_an_output_file(tmp_path):
    try:
        os.mknod(disk := tmp_path / "disk", stat.S_IFBLK | 0o600, os.makedev(4095, 0))  # no driver has this number
    except PermissionError:
        pytest.skip("making a device node needs root")
    with pytest.raises(InputError, match="is a disk"):
        write_atomically(disk, b"report")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, b"new")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"new", True)
    os.close(reader)


def test_a_descriptor_keeps_what_was_written_to_it(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as file:
        file.write(b"old ")
        write_atomically(Path(f"/dev/fd/{file.fileno()}"), b"new")
    assert (tmp_path / "log").read_text() == "old new"


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_atomically(link, b"new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a link away")
def test_another_user_s_link_is_not_followed(tmp_path):
    (real := tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to(real)
    os.lchown(link, 65534, 65534)
    write_atomically(link, b"new")
    assert (real.read_text(), link.read_text()) == ("old", "new")


@pytest.mark.parametrize("name", ["file/run.json", "file/deeper/run.json"])
def test_a_file_in_place_of_a_folder_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot be written: .*/file is no folder$"):
        write_atomically(tmp_path / name, b"")


@pytest.mark.parametrize("before", [0, 20_000])
def test_undecodable_bytes_are_an_error_in_data_and_replaced_in_a_log(tmp_path: Path, before: int) -> None:
    path = tmp_path / "text"
    path.write_bytes("naïve \ufffd\n".encode() * before + "café\n".encode("cp1252"))
    assert read_text(path, 1 << 20).endswith("caf\ufffd\n")
    with pytest.raises(InputError) as whole:
        read_text(path, 1 << 20, strict=True)
    with pytest.raises(InputError) as by_line:
        list(read_lines(path, line_limit=100, size_limit=1 << 20, strict=True))
    assert (whole.value.path, whole.value.line, by_line.value.line) == (path, before + 1, before + 1)
