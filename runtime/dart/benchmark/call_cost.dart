// As bench/call_cost.c, from Dart.
import 'dart:io';
import 'dart:typed_data';

import 'package:jaxbind_runtime/jaxbind_runtime.dart';

void main(List<String> arguments) {
  final program = Program.load(arguments[1], plugin: arguments[0]);
  final zeros = [
    for (final spec in program.inputs) Tensor.view(Uint8List(spec.bytes).buffer, spec),
  ];
  for (String? line; (line = stdin.readLineSync()) != null;) {
    final calls = int.parse(line!);
    final watch = Stopwatch()..start();
    for (var call = 0; call < calls; call++) {
      program.run(zeros);
    }
    print(watch.elapsedMicroseconds / 1e6 / calls);
  }
}
