"""From the primitive to XLA's custom call. Importing this package connects the two."""

from . import lowering, startup

lowering.register()
startup.connect_extension()
