name: jaxbind_runtime
description: Runs a JAX program that jaxbind.export wrote, with its native kernels and no Python.
version: 2.0.0
publish_to: none

environment:
  sdk: ^3.7.0
