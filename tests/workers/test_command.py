"""`jaxbind.command`, on shell scripts."""

import os
import pickle
import re
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.process import run_script
from support.workers import assert_ends, square_command

import jaxbind

X = np.array([1.0, 2.0, 3.0, 4.0])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where the calls' folders go."""
    folder = tmp_path / "temporary [files] $HOME"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def shell(line, read=lambda folder, stdout: float(stdout), **options):
    """The op's argument is $1."""
    return jaxbind.command(lambda x: ["sh", "-c", line, "sh", x], read=read, **options)


def test_each_row_has_its_own_folder(anywhere, scratch):
    op = jaxbind.bind(square_command(), finite_differences=1e-4, **anywhere)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(op)))(X)
    np.testing.assert_allclose([values, slopes], [X**2, 2 * X], rtol=1e-9)
    assert not list(scratch.iterdir())


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_thread_safe_rows_run_side_by_side_from_the_first(tmp_path):
    line = f"cd '{tmp_path}'; touch $1; for i in $(seq 2000); do [ -e 1.0 -a -e 2.0 ] && exit; "
    op = jaxbind.bind(shell(line + "sleep 0.01; done; false", lambda *_: 1.0), thread_safe=True)
    assert jax.vmap(op)(X[:2]).tolist() == [1, 1]


def test_files_kwargs_pytrees_and_a_relative_program(tmp_path, monkeypatch):
    def write(folder, values, *, unit):
        with (folder / "deck").open("a") as file:
            print(values["b"], unit, file=file)

    def read(folder, stdout):
        assert stdout.splitlines() == ["head", "2.0 km", "7", str(folder)]
        return {"n": len(stdout.splitlines())}

    (home := tmp_path / "my model").joinpath("tables").mkdir(parents=True)
    (home / "tables/t").write_text("7\n")
    (home / "deck").write_text("head\n")
    (home / "deck").chmod(0o444)
    script(home / "run", "cat deck tables/t; echo 8 > tables/t; printenv PWD")
    monkeypatch.chdir(home)
    programs = [["./run"], [Path("./run")], lambda *_, **__: ["./run"]]
    made = [jaxbind.command(x, read=read, write=write, files=["deck", "tables/"]) for x in programs]
    monkeypatch.chdir(tmp_path)
    for each in made:
        assert jaxbind.bind(each, out={"n": np.int32(0)})({"b": 2.0}, unit="km") == {"n": 4}
    assert (home / "deck").read_text() + (home / "tables/t").read_text() == "head\n7\n"


def test_arguments_stay_text(tmp_path):
    texts = ["a b", "$(touch x); `id` | *", "-n", "", 'it\'s "so"\n', "größe", "%s {0}"]
    program = script(tmp_path / "a $b; 'c'", 'printf "%s\\0" "$@"')
    numbers = [np.float32(0.1), np.array(1 / 3), 7, np.int8(-1)]
    printed = jaxbind.command([program, *texts, *numbers], read=lambda _, text: text)()
    assert printed.split("\0") == [*texts, "0.10000000149011612", repr(1 / 3), "7", "-1", ""]


def test_output_of_any_encoding_or_size_and_a_child_that_stays():
    line = r"sleep 600 & printf '\357\273\277%s\r\n\351' $!; head -c 300000 /dev/zero >&2; cat"
    pid, rest = shell(line, lambda _, text: text)(0).split("\n")
    os.kill(int(pid), 9)
    assert rest == "\N{REPLACEMENT CHARACTER}"


def test_only_the_first_failure_keeps_its_folder(anywhere, scratch):
    failing = shell("echo $1 > x; [ $1 = 2.0 ] || { seq 1000; echo diverged >&2; exit 3; }; cat x")
    told = r"(?s)status 3\.\nThe end of its stdout:\n981\n.*1000\nThe end of its stderr:\ndiverged"
    with pytest.warns(jaxbind.FailedCallWarning, match=told) as caught:
        values = run(jax.vmap(jaxbind.bind(failing, on_error="nan", **anywhere)), X)
    np.testing.assert_array_equal(values, [np.nan, 2, np.nan, np.nan])
    (kept,) = scratch.iterdir()
    assert f"is kept: {kept}\n" in str(caught[0].message)
    assert float((kept / "x").read_text()) in (1, 3, 4)
    assert (kept / "jaxbind.stderr").read_text() == "diverged\n"

    with pytest.raises(ERRORS_AFTER_SUCCESS, match="Its folder is kept"):
        run(jaxbind.bind(failing, **anywhere), 5.0)
    assert len(list(scratch.iterdir())) == 2


def test_a_signal_and_output_that_cannot_be_read(scratch):
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"was ended by SIGSEGV\.\nIt printed nothing"):
        run(jaxbind.bind(shell("kill -SEGV $$")), 1.0)
    told = rf"(?s)FileNotFoundError.*status 0.*no memory.*kept: {re.escape(str(scratch))}"
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=told):
        run(jaxbind.bind(shell("echo no memory", lambda at, _: (at / "out").read_text())), 1.0)


@pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning")
def test_a_timeout_ends_the_program_and_removes_its_folder(tmp_path, scratch):
    line = f"[ $1 = 2.0 ] && {{ sleep 600 & echo $$ $! > '{tmp_path}/pids'; wait; }}; echo $1"
    op = jaxbind.bind(shell(line), timeout=1, on_error="nan")
    np.testing.assert_array_equal(jax.vmap(op)(X), [1, np.nan, 3, 4])
    assert_ends(map(int, (tmp_path / "pids").read_text().split()))
    assert not list(scratch.iterdir())


CTRL_C = """
import os, pathlib, signal, tempfile, time
import jax, numpy as np, jaxbind

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
os.mkdir("scratch")
tempfile.tempdir = os.path.abspath("scratch")
line = '[ $2 = 0.0 ] && kill -INT $1; exec sleep 600'
line = 'sleep 600 & echo $$ $! >> "$0"; ' + line
pids, parent = os.path.abspath("pids"), os.getpid()
program = jaxbind.command(lambda x: ["sh", "-c", line, pids, parent, x], read=print)
for options in ({}, {"thread_safe": True}, {"workers": 2}):
    op = jax.vmap(jaxbind.bind(program, on_error="nan", **options))
    try:
        try:
            op(np.arange(100.0)).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            assert "KeyboardInterrupt" in str(error), error
    except KeyboardInterrupt:  # if the row ran on another thread, the main one gets this as well
        pass
    print(os.listdir("scratch"))
"""


def test_ctrl_c_ends_the_programs_and_removes_their_folders(tmp_path):
    (tmp_path / "script.py").write_text(CTRL_C)
    assert run_script(tmp_path / "script.py", cwd=tmp_path, timeout=30).stdout == "[]\n" * 3
    assert_ends(map(int, (tmp_path / "pids").read_text().split()))


def test_what_cannot_run_is_refused(tmp_path):
    (plain := tmp_path / "plain").touch()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/plain").touch()
    for argv, options, message in [
        (["./no such model"], {}, "there is no program"),
        (["echo hello"], {}, "each argument as an item"),
        ([plain], {}, "chmod"),
        ("echo hello", {}, "must be a list"),
        ([], {}, "must be a list"),
        (["echo", None], {}, "strings, paths and real numbers"),
        (["echo", np.ones(2)], {}, r"\*array"),
        (["echo", "a\0"], {}, "NUL"),
        (["echo"], {"files": "missing.dat"}, "missing.dat, one of its files"),
        (["echo"], {"files": [tmp_path]}, "holds the temporary folder"),
        (["echo"], {"files": [plain, tmp_path / "other/plain"]}, "would be the same file"),
        (["echo"], {"write": "input.txt"}, "must be functions"),
    ]:
        with pytest.raises((OSError, TypeError, ValueError), match=message):
            jaxbind.command(argv, read=print, **options)


def test_a_program_that_cannot_start_is_no_failed_row(tmp_path, scratch):
    (crlf := script(tmp_path / "crlf", "")).write_bytes(b"#!/bin/sh\r\necho 1\r\n")
    for argv, message in [(lambda x: ["./missing"], "there is no program"), ([crlf], "CRLF")]:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(jaxbind.bind(jaxbind.command(argv, read=print), on_error="nan"), 1.0)
    assert not list(scratch.iterdir())


def test_an_op_of_it_can_be_pickled():
    op = pickle.loads(pickle.dumps(jaxbind.bind(jaxbind.command(["true"], read=os.path.join))))
    assert repr(op) == "<jaxbind op 'true'>"
