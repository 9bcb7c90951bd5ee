"""The engine: one JAX primitive. Importing this package gives it its rules."""

from . import autodiff, lowering, primitive, startup

primitive.register()
autodiff.register()
lowering.register()
startup.connect_extension()
