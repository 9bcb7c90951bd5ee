import 'dart:typed_data';

/// An input or output of a program.
final class TensorSpec {
  TensorSpec(this.name, this.dtype, List<int> shape, this.bytes) : shape = List.unmodifiable(shape);

  final String name;

  /// NumPy's name, such as `float32`.
  final String dtype;
  final List<int> shape;
  final int bytes;

  @override
  String toString() => '$name: $dtype$shape';
}

/// A dense array in row-major order.
final class Tensor {
  /// The [dtype] follows from the type of [data], and need be given only where
  /// Dart has no such list: `bool`, `float16`, `complex64` and so on.
  Tensor(this.data, List<int> shape, {String? dtype})
    : shape = List.unmodifiable(shape),
      dtype = dtype ?? _dtypeOf(data);

  /// Views [bytes] as the list that suits the dtype. A complex number is two
  /// floats, and a narrow float is its bits.
  Tensor.view(ByteBuffer bytes, TensorSpec spec)
    : this(_typed(bytes, spec.dtype), spec.shape, dtype: spec.dtype);

  final TypedData data;
  final List<int> shape;
  final String dtype;

  @override
  String toString() => '$dtype$shape $data';
}

String _dtypeOf(TypedData data) => switch (data) {
  Float32List() => 'float32',
  Float64List() => 'float64',
  Int8List() => 'int8',
  Int16List() => 'int16',
  Int32List() => 'int32',
  Int64List() => 'int64',
  Uint8List() => 'uint8',
  Uint16List() => 'uint16',
  Uint32List() => 'uint32',
  Uint64List() => 'uint64',
  _ => throw ArgumentError('A ${data.runtimeType} has no dtype of its own. Pass dtype.'),
};

TypedData _typed(ByteBuffer bytes, String dtype) => switch (dtype) {
  'float32' || 'complex64' => bytes.asFloat32List(),
  'float64' || 'complex128' => bytes.asFloat64List(),
  'int8' => bytes.asInt8List(),
  'int16' => bytes.asInt16List(),
  'int32' => bytes.asInt32List(),
  'int64' => bytes.asInt64List(),
  'uint16' || 'float16' || 'bfloat16' => bytes.asUint16List(),
  'uint32' => bytes.asUint32List(),
  'uint64' => bytes.asUint64List(),
  _ => bytes.asUint8List(),
};
