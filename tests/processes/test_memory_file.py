import os

import pytest

from nodeproof.processes import memory_file


@pytest.mark.parametrize("kernel_helps", [True, False])
def test_it_needs_nothing_that_an_old_glibc_lacks(monkeypatch, kernel_helps):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    if not kernel_helps:
        monkeypatch.setattr(memory_file, "_MEMFD_CREATE", {})
    with os.fdopen(memory_file.open_memory_file(), "r+b", buffering=0) as file:
        file.write(b"kept")
        assert (os.pread(file.fileno(), 9, 0), os.get_inheritable(file.fileno())) == (b"kept", False)
