import 'dart:ffi';
import 'dart:typed_data';

import 'bindings.dart' as c;
import 'exception.dart';
import 'tensor.dart';

/// A compiled bundle. A bundle holds native code: load only trusted ones.
///
/// [close] frees it at once; otherwise a finalizer does. It belongs to the
/// isolate that loaded it.
final class Program implements Finalizable {
  /// [plugin] is the path of XLA's PJRT plugin for the CPU.
  factory Program.load(String bundle, {required String plugin}) =>
      _load((scratch, out) => c.load(scratch.text(plugin), scratch.text(bundle), out));

  /// Loads a bundle from memory, such as an asset.
  factory Program.fromBytes(Uint8List bundle, {required String plugin}) => _load(
    (scratch, out) => c.loadBytes(scratch.text(plugin), scratch.copy(bundle), bundle.length, out),
  );

  Program._(this._handle) : inputs = _specs(_handle, c.input), outputs = _specs(_handle, c.output) {
    _finalizer.attach(this, _handle, detach: this);
  }

  static Program _load(int Function(c.Scratch, Pointer<c.CProgram>) load) =>
      c.Scratch.use((scratch) {
        final out = scratch.allocate<c.CProgram>(sizeOf<c.CProgram>());
        c.check(load(scratch, out));
        return Program._(out.value);
      });

  static final _finalizer = NativeFinalizer(c.freeProgram);

  final List<TensorSpec> inputs;
  final List<TensorSpec> outputs;
  c.CProgram _handle;

  /// Blocks until the results are there. Throws a [JaxbindException] for
  /// arguments that do not fit [inputs], and if a kernel fails.
  List<Tensor> run(List<Tensor> arguments) {
    if (_handle == nullptr) throw StateError('The program is closed. Load it again.');
    // The collector may move a typed list, so the runtime gets copies.
    return c.Scratch.use((scratch) {
      final count = arguments.length;
      final given = scratch.allocate<c.CBuffer>((count + outputs.length) * sizeOf<c.CBuffer>());
      final results = given + count;
      for (final (i, argument) in arguments.indexed) {
        _describeInput(given[i], argument, inputs.elementAtOrNull(i), scratch);
      }
      for (final (i, spec) in outputs.indexed) {
        final native = c.output(_handle, i).ref;
        results[i]
          ..data = scratch.allocate(spec.bytes)
          ..dtype = native.dtype
          ..shape = native.shape
          ..ndim = native.ndim;
      }
      c.check(c.run(_handle, given, count, results, outputs.length));
      return [
        for (final (i, spec) in outputs.indexed)
          Tensor.view(Uint8List.fromList(results[i].data.asTypedList(spec.bytes)).buffer, spec),
      ];
    });
  }

  /// Does nothing the second time.
  void close() {
    _finalizer.detach(this);
    c.freeProgram.asFunction<void Function(c.CProgram)>()(_handle);
    _handle = nullptr;
  }
}

List<TensorSpec> _specs(c.CProgram program, Pointer<c.CSpec> Function(c.CProgram, int) specAt) {
  final specs = <TensorSpec>[];
  for (Pointer<c.CSpec> next; (next = specAt(program, specs.length)) != nullptr;) {
    final c.CSpec(:name, :dtype, :shape, :ndim, :bytes) = next.ref;
    specs.add(TensorSpec(c.readText(name), c.readText(dtype), shape.asTypedList(ndim), bytes));
  }
  return List.unmodifiable(specs);
}

/// The runtime checks the dtype and shape. Only we know the length of the list.
void _describeInput(c.CBuffer buffer, Tensor tensor, TensorSpec? spec, c.Scratch scratch) {
  final Tensor(:data, :dtype, :shape) = tensor;
  if (spec != null && _hasType(tensor, spec) && data.lengthInBytes != spec.bytes) {
    throw JaxbindException(
      JaxbindStatus.badArgument,
      "The input '${spec.name}' has ${data.lengthInBytes} bytes, but $dtype$shape takes "
      '${spec.bytes}. Pass a list of that size.',
    );
  }
  buffer
    ..data = scratch.copy(Uint8List.sublistView(data))
    ..dtype = scratch.text(dtype)
    ..shape = scratch.allocate(shape.length * sizeOf<Int64>())
    ..ndim = shape.length;
  buffer.shape.asTypedList(shape.length).setAll(0, shape);
}

bool _hasType(Tensor tensor, TensorSpec spec) =>
    tensor.dtype == spec.dtype &&
    tensor.shape.length == spec.shape.length &&
    tensor.shape.indexed.every((axis) => axis.$2 == spec.shape[axis.$1]);
