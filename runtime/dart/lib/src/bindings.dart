/// `jaxbind/runtime.h`, and the little of the C library that calling it takes.
library;

import 'dart:convert';
import 'dart:ffi';

import 'exception.dart';

const alignment = 64;

final class CSpec extends Struct {
  external Pointer<Uint8> name;
  external Pointer<Uint8> dtype;
  external Pointer<Int64> shape;
  @Size()
  external int ndim;
  @Size()
  external int bytes;
}

final class CBuffer extends Struct {
  external Pointer<Uint8> data;
  external Pointer<Uint8> dtype;
  external Pointer<Int64> shape;
  @Size()
  external int ndim;
}

typedef CProgram = Pointer<Void>;
typedef _Text = Pointer<Uint8>;
typedef _Buffers = Pointer<CBuffer>;

final _runtime = DynamicLibrary.open('libjaxbind_runtime.so');
final _libc = DynamicLibrary.process();

final load = _runtime
    .lookupFunction<
      Int Function(_Text, _Text, Pointer<CProgram>),
      int Function(_Text, _Text, Pointer<CProgram>)
    >('jaxbind_load');
final loadBytes = _runtime
    .lookupFunction<
      Int Function(_Text, Pointer<Uint8>, Size, Pointer<CProgram>),
      int Function(_Text, Pointer<Uint8>, int, Pointer<CProgram>)
    >('jaxbind_load_bytes');
final input = _specFunction('jaxbind_input');
final output = _specFunction('jaxbind_output');
final run = _runtime
    .lookupFunction<
      Int Function(CProgram, _Buffers, Size, _Buffers, Size),
      int Function(CProgram, _Buffers, int, _Buffers, int)
    >('jaxbind_run');
final freeProgram = _runtime.lookup<NativeFinalizerFunction>('jaxbind_free');
final _lastError = _runtime.lookupFunction<_Text Function(), _Text Function()>(
  'jaxbind_last_error',
);

Pointer<CSpec> Function(CProgram, int) _specFunction(String name) =>
    _runtime.lookupFunction<
      Pointer<CSpec> Function(CProgram, Size),
      Pointer<CSpec> Function(CProgram, int)
    >(name);

final _alignedAlloc = _libc
    .lookupFunction<Pointer<Void> Function(Size, Size), Pointer<Void> Function(int, int)>(
      'aligned_alloc',
    );
final _free = _libc.lookupFunction<Void Function(Pointer<Void>), void Function(Pointer<Void>)>(
  'free',
);
final _strlen = _libc.lookupFunction<Size Function(_Text), int Function(_Text)>('strlen');

/// Call it at once: the message belongs to the thread, which an `await` may change.
void check(int status) {
  if (status == 0) return;
  final known = JaxbindStatus.values.elementAtOrNull(status);
  throw JaxbindException(known ?? JaxbindStatus.internal, readText(_lastError()));
}

String readText(Pointer<Uint8> text) =>
    utf8.decode(text.asTypedList(_strlen(text)), allowMalformed: true);

/// Native memory that lasts for one call.
final class Scratch {
  Scratch._();

  static T use<T>(T Function(Scratch) action) {
    final scratch = Scratch._();
    try {
      return action(scratch);
    } finally {
      scratch._blocks.forEach(_free);
    }
  }

  final _blocks = <Pointer<Void>>[];

  Pointer<T> allocate<T extends NativeType>(int bytes) {
    final block = _alignedAlloc(alignment, (bytes ~/ alignment + 1) * alignment);
    if (block == nullptr) throw const OutOfMemoryError();
    _blocks.add(block);
    return block.cast();
  }

  Pointer<Uint8> copy(List<int> bytes) =>
      allocate<Uint8>(bytes.length)..asTypedList(bytes.length).setAll(0, bytes);

  Pointer<Uint8> text(String value) {
    if (value.contains('\x00')) throw ArgumentError.value(value, null, 'Must not hold a NUL');
    return copy(utf8.encode('$value\x00'));
  }
}
