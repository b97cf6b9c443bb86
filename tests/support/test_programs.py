import sys

from nodeproof.support.programs import error_tail, run_program


def python(code, **options):
    return run_program([sys.executable, "-c", code], **options)


def test_output_that_is_not_utf8_is_still_read():
    result = python("import os; os.write(1, b'caf\\xe9 ' + os.environb[b'WORD'])", variables={"WORD": "ok"})
    assert (result.status, result.failure, result.stdout) == (0, "", "caf\ufffd ok")


def test_a_failure_gives_the_status_and_the_reason():
    result = python("import sys; print('noise'); sys.exit('no such device.')")
    assert result.status == 1
    assert result.failure.endswith("status 1: no such device")


def test_a_missing_or_hung_program_has_no_status(tmp_path):
    for result in (run_program([tmp_path / "absent"]), python("import time; time.sleep(60)", timeout=0.1)):
        assert result.status is None
        assert result.failure


def test_errors_outrank_the_last_lines():
    assert error_tail("one\nERROR: disk full\ntwo\n-----\n") == "ERROR: disk full"
    assert error_tail("one\ntwo\nthree\n-----\n") == "two; three"
