// dart run program_test.dart PLUGIN FOLDER. It needs no package, so that it runs offline.
import 'dart:io';
import 'dart:isolate';
import 'dart:typed_data';

import 'package:jaxbind_runtime/jaxbind_runtime.dart';

void expect(Object actual, Object expected) {
  if ('$actual' != '$expected') throw StateError('Expected $expected, not $actual');
}

void expectThrows<T extends Object>(String text, void Function() action) {
  try {
    action();
  } on T catch (error) {
    if ('$error'.contains(text)) return;
    rethrow;
  }
  throw AssertionError('Expected a $T that says "$text"');
}

Tensor vector(List<double> values) => Tensor(Float64List.fromList(values), [values.length]);

Future<List<Tensor>> runInIsolate(String path, String plugin, Tensor x) =>
    Isolate.run(() => Program.load(path, plugin: plugin).run([x]));

Future<void> main(List<String> arguments) async {
  final [plugin, folder] = arguments;
  final path = '$folder/loss.jaxbind';
  final bytes = File(path).readAsBytesSync();
  final program = Program.fromBytes(bytes, plugin: plugin);
  final x = vector([0.5, -1.25, 2, 3.5]);
  final expected = Float64List.sublistView(File('$folder/loss.expected').readAsBytesSync());
  expect(program.inputs, '[x: float64[4]]');
  expect(program.outputs, '[result[0]: float64[], result[1]: float64[4]]');

  const fails = expectThrows<JaxbindException>;
  fails('(badPlugin): Cannot load', () => Program.load(path, plugin: '$folder/none.so'));
  fails('(badBundle): Cannot read', () => Program.load('$folder/none', plugin: plugin));
  fails('(badBundle)', () => Program.fromBytes(bytes.sublist(0, 500), plugin: plugin));
  expectThrows<ArgumentError>('NUL', () => Program.load('$path\x00', plugin: plugin));
  fails('but got 0', () => program.run([]));
  fails('but got 2', () => program.run([x, x]));
  final wrong = {
    'not float32[4]': Tensor(Float32List(4), [4]),
    'not float64[2,2]': Tensor(Float64List(4), [2, 2]),
    'has 24 bytes': Tensor(Float64List(3), [4]),
    "(runFailed): jaxbind op 'softplus' failed: softplus got a NaN": vector([0, 0, 0, double.nan]),
  };
  wrong.forEach((message, tensor) => fails(message, () => program.run([tensor])));

  // A view into a longer list, and a result that outlives both a later run and its program.
  final view = Float64List.sublistView(Float64List.fromList([9, 0.5, -1.25, 2, 3.5, 9]), 1, 5);
  final [_, gradient] = program.run([
    Tensor(view, [4]),
  ]);
  program
    ..run([
      vector([1, 1, 1, 1]),
    ])
    ..close()
    ..close();
  expect(gradient.data, expected.sublist(1));
  expectThrows<StateError>('closed', () => program.run([x]));

  // These programs are left to the finalizer, which runs when their isolates end.
  final runs = [for (var i = 0; i < 4; i++) runInIsolate(path, plugin, x)];
  for (final [value, _] in await Future.wait(runs)) {
    expect(value.data, expected.sublist(0, 1));
  }

  expect(File('/proc/self/maps').readAsStringSync().contains('libpython'), false);
  print('Dart: tests passed');
}
