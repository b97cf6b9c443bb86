from nodeproof.support.files import looks_binary, read_text
from nodeproof.support.text import clean_pasted


def test_pasted_text_is_cleaned_and_keeps_its_line_numbers():
    pasted = "\ufeff```yaml\n\x1b[1;32mtorch\x1b[0m:\xa02.4\n\xa0 ```\n\ufeffa `quoted` word\n"
    assert clean_pasted(pasted) == "\ntorch: 2.4\n\na `quoted` word\n"


def test_wide_encodings_are_text_and_a_program_is_not(tmp_path):
    (tmp_path / "wide").write_bytes("node-1\n".encode("utf-16"))
    (tmp_path / "program").write_bytes(b"\x7fELF\x02\x01\x01" + bytes(64))
    assert not looks_binary(read_text(tmp_path / "wide", 100))
    assert looks_binary(read_text(tmp_path / "program", 100))
