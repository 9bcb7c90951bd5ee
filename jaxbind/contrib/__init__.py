"""Ready-made bindings: `scipy`, `jaxducc0` and `onnx`. Import each one by its own name."""
