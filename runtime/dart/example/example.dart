// Runs the bundles of export_bundles.py: dart run example.dart PLUGIN FOLDER
import 'dart:io';
import 'dart:typed_data';

import 'package:jaxbind_runtime/jaxbind_runtime.dart';

void main(List<String> arguments) {
  final [plugin, folder] = arguments;

  final dot = Program.load('$folder/dot.jaxbind', plugin: plugin);
  final [result] = dot.run([
    Tensor(Float32List.fromList([1, 2, 3, 4]), [2, 2]),
    Tensor(Float32List.fromList([1, 2, 1, 1]), [2, 2]),
    Tensor(Float32List.fromList([2]), []),
  ]);
  dot.close();
  print('Dart: dot(x, y) / z = $result');
  requireSameBits([result], Float32List.fromList([1.5, 2, 3.5, 5]));

  final loss = Program.load('$folder/loss.jaxbind', plugin: plugin);
  final [value, gradient] = loss.run([
    Tensor(Float64List.fromList([0.5, -1.25, 2, 3.5]), [4]),
  ]);
  loss.close();
  requireSameBits([value, gradient], File('$folder/loss.expected').readAsBytesSync());
  print("Dart: loss ${value.data} and its gradient equal jax.jit's, bit for bit");
}

void requireSameBits(List<Tensor> results, TypedData expected) {
  final bytes = [for (final result in results) ...Uint8List.sublistView(result.data)];
  if ('$bytes' != '${Uint8List.sublistView(expected)}') throw StateError('$results is wrong');
}
