"""Lowers the primitive to XLA's custom call. Importing this package registers the lowering."""

from . import lowering, startup

lowering.register()
startup.connect_extension()
