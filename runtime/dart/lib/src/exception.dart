/// The values of `jaxbind_status` in `jaxbind/runtime.h`, in order.
enum JaxbindStatus { ok, badArgument, badPlugin, badBundle, unsupported, runFailed, internal }

/// A failure that the runtime reported.
final class JaxbindException implements Exception {
  JaxbindException(this.status, this.message);

  final JaxbindStatus status;
  final String message;

  @override
  String toString() => 'JaxbindException (${status.name}): $message';
}
