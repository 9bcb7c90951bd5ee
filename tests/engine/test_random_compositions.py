"""Random stacks of transformations agree with the twin's."""

from hypothesis import given, note, settings
from hypothesis import strategies as st
from support import compositions as c
from support import zoo

DERIVATIVES = [c.jvp, c.linearize, c.vjp, c.grad]
vmaps = st.builds(
    lambda in_axes, out_axes: c.vmap_over(*in_axes, out_axes=out_axes),
    st.lists(st.sampled_from([0, 1, -1, None]), min_size=1, max_size=4),
    st.sampled_from([0, -1]),
)


@st.composite
def stacks(draw):
    specimen = draw(st.sampled_from(zoo.ALL))
    linear = specimen.kind != "nonlinear"
    orders_left = 2 if linear else 1
    steps = []
    for _ in range(draw(st.integers(2, 5))):
        calculus = DERIVATIVES * (orders_left > 0) + [c.transpose] * linear
        wrappers = st.sampled_from([c.jit, c.checkpoint, c.scan, c.cond])
        step = draw(st.one_of(vmaps, st.sampled_from(calculus or [c.jit]), wrappers))
        if step in DERIVATIVES:
            orders_left -= 1
            linear = step is not c.grad
        elif step in (c.scan, c.cond, c.checkpoint):
            linear = False  # JAX transposes these only after a derivative has split them
        steps.insert(0, step)
    return specimen, steps


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(stacks())
def test_random_stacks_match_the_twin(stack):
    specimen, steps = stack
    note(f"{c.name_of(steps)} of {specimen}")
    c.assert_matches_twin(specimen, steps)
