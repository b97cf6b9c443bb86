"""Reading text that is not all UTF-8."""

from pathlib import Path

import pytest

from nodeproof.errors import InputError
from nodeproof.support.files import read_lines, read_text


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
