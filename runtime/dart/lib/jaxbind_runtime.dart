/// Runs a JAX program that `jaxbind.export` wrote, with no Python.
///
/// The system's dynamic linker must be able to find `libjaxbind_runtime.so`.
library;

export 'src/exception.dart';
export 'src/program.dart';
export 'src/tensor.dart';
