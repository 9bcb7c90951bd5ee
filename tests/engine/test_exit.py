"""The interpreter exits cleanly whatever its ops are doing."""

import pytest
from support.process import run_python

pytestmark = pytest.mark.extension

PRELUDE = """
import atexit, sys, threading, time
import jax, numpy as np, jaxbind

started = threading.Event()

def make(pause):
    def host(out, args, kwargs_dump):
        started.set()
        time.sleep(pause)
        out[0][...] = args[0] + 1
    # Otherwise the caller would wait for each program, and none would be running at exit.
    return jaxbind.get_linear_call(
        host, None, lambda x: ((x.shape, x.dtype),), None, calls_jax=False
    )

def loop(op, steps):
    # The matrix product makes XLA run it on a thread of its own, so the call returns at once.
    f = jax.jit(lambda m: jax.lax.fori_loop(0, steps, lambda i, x: op(x)[0], (m @ m)[0]))
    return f(np.ones((64, 64), np.float32))
"""
ENDINGS = {
    "one slow call": "y = loop(make(0.5), 1)",
    "many quick calls": "y = loop(make(0), 20_000)",
    "rows of a vmap": """
f = jax.jit(lambda m: jax.vmap(make(0.002))(m @ m))
y = f(np.ones((200, 200), np.float32))
""",
    "a daemon thread that keeps calling": """
def forever(op=make(0.05)):
    while True:
        op(1.0)
threading.Thread(target=forever, daemon=True).start()
""",
    "a daemon thread that keeps waiting for XLA's thread": """
def forever(op=make(0.05)):
    while True:
        loop(op, 1000).block_until_ready()
threading.Thread(target=forever, daemon=True).start()
""",
    "a daemon thread that has JAX work left after its call": """
def work(op=make(1)):
    op(1.0)
    end = time.monotonic() + 0.3
    while time.monotonic() < end:
        add(1.0, 2.0)
add = jax.jit(lambda x, y: x + y)
add(1.0, 2.0)
threading.Thread(target=work, daemon=True).start()
""",
    "one slow call beside a daemon thread that never ends": """
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
y = loop(make(0.5), 1)
""",
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_exit_during_a_call(ending):
    run_python("-c", f"{PRELUDE}{ending}\nassert started.wait(30)")


def test_the_exit_waits_for_a_daemon_thread_only_if_it_met_a_call():
    ending = """
def linger():
    exiting.wait()
    time.sleep(1.5)
    print("lingered", flush=True)
exiting = threading.Event()
atexit.register(exiting.set)
threading.Thread(target=linger, daemon=True).start()
"""
    # Without Python's finalization, whose length would decide the race.
    program = "import atexit, os; atexit.register(os._exit, 0)" + PRELUDE + ending
    assert run_python("-c", program + "make(0)(1.0)").stdout == ""
    assert run_python("-c", program + "y = loop(make(1), 1); started.wait()").stdout == "lingered\n"


def test_an_op_works_in_an_exit_handler_and_the_exit_status_is_the_programs():
    ending = """
atexit.register(lambda: print(op(1.0)[0]))
op = make(0)
compiled = jax.jit(op).lower(1.0).compile()
compiled(1.0)
sys.exit(7)
"""
    assert run_python("-c", PRELUDE + ending, status=7).stdout == "2.0\n"
