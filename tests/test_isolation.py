"""Many tests rely on `run_script` to report a process that fails, crashes or hangs."""

import pytest
from support.process import run_script


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("assert 1 == 2, 'the cause'", "(?s)exit status 1.*the cause"),
        ("import os; os.abort()", "exit status -6"),
        ("import atexit, os; atexit.register(os.abort)", "exit status -6"),
        ("import time; print('begun', flush=True); time.sleep(100)", "(?s)still running.*begun"),
    ],
)
def test_a_bad_ending_fails_the_test(script, message, tmp_path):
    (tmp_path / "script.py").write_text(script)
    with pytest.raises(pytest.fail.Exception, match=message):
        run_script("script.py", cwd=tmp_path, timeout=3 if "sleep" in script else 120)


def test_a_script_gets_the_current_environment_and_no_jaxbind(tmp_path, monkeypatch):
    script = "import os, sys; print(os.environ['COLOUR'], sys.argv[1], 'jaxbind' in sys.modules)"
    (tmp_path / "script.py").write_text(script)
    for colour in ("red", "blue"):
        monkeypatch.setenv("COLOUR", colour)
        assert run_script(tmp_path / "script.py", "a b").stdout == f"{colour} a b False\n"
