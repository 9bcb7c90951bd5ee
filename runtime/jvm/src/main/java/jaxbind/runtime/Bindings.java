package jaxbind.runtime;

import com.sun.jna.Native;
import com.sun.jna.Pointer;
import java.nio.charset.StandardCharsets;

/** jaxbind/runtime.h, on 64 bits: its structs are then rows of longs. */
final class Bindings {
  static final int ALIGNMENT = 64;

  /** A jaxbind_buffer: data, dtype, shape, ndim. */
  static final int BUFFER_FIELDS = 4;

  /** A jaxbind_spec: name, dtype, shape, ndim, bytes. */
  static final int SPEC_FIELDS = 5;

  static {
    if (Native.POINTER_SIZE != Long.BYTES) {
      throw new UnsupportedOperationException("jaxbind's runtime needs a 64-bit JVM.");
    }
    Native.register("jaxbind_runtime");
  }

  private Bindings() {}

  static native int jaxbind_load(byte[] plugin, byte[] bundle, long[] program);

  static native int jaxbind_load_bytes(byte[] plugin, byte[] bundle, long size, long[] program);

  static native Pointer jaxbind_input(long program, long index);

  static native Pointer jaxbind_output(long program, long index);

  static native int jaxbind_run(
      long program, long[] inputs, long inputCount, long[] outputs, long outputCount);

  static native Pointer jaxbind_last_error();

  static native void jaxbind_free(long program);

  /** Call it at once: the message belongs to the native thread. */
  static void check(int status) {
    if (status != 0) {
      throw new JaxbindException(status, readText(Pointer.nativeValue(jaxbind_last_error())));
    }
  }

  static String readText(long address) {
    return new Pointer(address).getString(0, StandardCharsets.UTF_8.name());
  }

  static byte[] text(Object value) {
    return Native.toByteArray(value.toString(), StandardCharsets.UTF_8);
  }
}
