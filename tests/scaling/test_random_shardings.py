"""Random meshes, specs and transformations give what one device gives."""

import jax
import jax.numpy as jnp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import scaling
from support.ops import assert_trees_close
from support.scaling import CORE, example

MESHES = [{"a": 4}, {"a": 8}, {"a": 2, "b": 2}, {"a": 2, "b": 4}, {"a": 4, "b": 2}]


def grad(f):
    return jax.grad(lambda x, w: jnp.sum(jnp.sin(f(x, w))), (0, 1))


TRANSFORMS = {
    "value": lambda f: f,
    "grad": grad,
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x * x, w + 1)),
    "grad of checkpoint": lambda f: grad(jax.checkpoint(f)),
    "grad of scan": lambda f: grad(
        lambda x, w: jax.lax.map(lambda k: f(k * x, w), jnp.array([1.0, 2.0]))
    ),
}


@st.composite
def cases(draw):
    sizes = draw(st.sampled_from(MESHES))
    axis_type = draw(st.sampled_from(["Auto", "Explicit"]))
    names = draw(st.permutations([*sizes, None]))
    shapes, specs, levels, rows = [[CORE], [CORE]], [[None], [None]], [], 1
    for name in names[: draw(st.integers(1, 2))]:
        # Each vmap is longer than those inside it, as support.own_batching needs.
        rows = (rows // sizes.get(name, 1) + draw(st.integers(1, 2))) * sizes.get(name, 1)
        batched = draw(st.sampled_from([(True, True), (True, False), (False, True)]))
        in_axes = [draw(st.integers(0, len(s))) if b else None for s, b in zip(shapes, batched)]
        for shape, spec, axis in zip(shapes, specs, in_axes):
            if axis is not None:
                shape.insert(axis, rows)
                spec.insert(axis, name)
        levels.append(tuple(in_axes))
    if axis_type == "Auto" and draw(st.booleans()):  # there, operands need not agree
        specs[draw(st.integers(0, 1))] = []
    return axis_type, sizes, shapes, specs, levels


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(cases(), st.sampled_from(scaling.KINDS), st.sampled_from(list(TRANSFORMS)), st.booleans())
def test_against_one_device(case, kind, transform, is_inside):
    axis_type, sizes, shapes, specs, levels = case

    def program(f):
        f = TRANSFORMS[transform](f) if is_inside else f
        for in_axes in levels:
            f = jax.vmap(f, in_axes)
        return jax.jit(f if is_inside else TRANSFORMS[transform](f))

    arrays = [example(*shape) + i for i, shape in enumerate(shapes)]
    expected = program(scaling.twin)(*arrays)
    mesh = scaling.mesh(axis_type, **sizes)
    with jax.set_mesh(mesh):
        args = [scaling.put(array, mesh, *spec) for array, spec in zip(arrays, specs)]
        assert_trees_close(program(scaling.op(kind))(*args), expected)
