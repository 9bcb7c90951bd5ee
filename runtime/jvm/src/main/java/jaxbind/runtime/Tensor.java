package jaxbind.runtime;

import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A dense array in row-major order, in a direct buffer that the runtime uses in place. */
public final class Tensor {
  private static final Pattern DTYPE =
      Pattern.compile("bool|(?:u?int|b?float|complex)(8|16|32|64|128)(?:_\\w+)?");

  private final ByteBuffer data;
  private final long address;
  private final String dtype;
  private final long[] shape;

  /** The shape and then the dtype's name, for a jaxbind_buffer to point to. */
  private final Memory description;

  private Tensor(ByteBuffer data, String dtype, long[] shape) {
    this.data = data;
    this.dtype = dtype;
    this.shape = shape;
    address = Pointer.nativeValue(Native.getDirectBufferPointer(data));
    byte[] name = Bindings.text(dtype);
    description = new Memory(shapeBytes() + name.length);
    description.write(0, shape, 0, shape.length);
    description.write(shapeBytes(), name, 0, name.length);
  }

  /** Shares the remaining bytes of a direct buffer in native byte order. */
  public static Tensor wrap(ByteBuffer buffer, String dtype, long... shape) {
    if (!buffer.isDirect() || buffer.order() != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException(
          "Pass ByteBuffer.allocateDirect(n).order(ByteOrder.nativeOrder()), or use"
              + " Tensor.allocate.");
    }
    long[] sizes = shape.clone();
    int bytes = bytesOf(dtype, sizes);
    if (buffer.remaining() != bytes) {
      throw new IllegalArgumentException(
          "%s%s takes %d bytes, but the buffer has %d remaining. Set its position and limit."
              .formatted(dtype, Arrays.toString(sizes), bytes, buffer.remaining()));
    }
    return new Tensor(buffer.slice(), dtype, sizes);
  }

  /** Zeros, aligned so that XLA reads them without a copy. */
  public static Tensor allocate(String dtype, long... shape) {
    int bytes = bytesOf(dtype, shape);
    ByteBuffer block = ByteBuffer.allocateDirect(bytes + Bindings.ALIGNMENT);
    int start = Bindings.ALIGNMENT - block.alignmentOffset(0, Bindings.ALIGNMENT);
    return wrap(block.slice(start, bytes).order(ByteOrder.nativeOrder()), dtype, shape);
  }

  public static Tensor allocate(TensorSpec spec) {
    return allocate(spec.dtype(), spec.shape().stream().mapToLong(Long::longValue).toArray());
  }

  /** A float32 copy of the values. */
  public static Tensor of(float[] values, long... shape) {
    Tensor flat = allocate("float32", values.length);
    flat.data().asFloatBuffer().put(values);
    return wrap(flat.data(), flat.dtype, shape);
  }

  /** A float64 copy of the values. */
  public static Tensor of(double[] values, long... shape) {
    Tensor flat = allocate("float64", values.length);
    flat.data().asDoubleBuffer().put(values);
    return wrap(flat.data(), flat.dtype, shape);
  }

  /** A new view of the tensor's memory, in native byte order. */
  public ByteBuffer data() {
    return data.duplicate().order(ByteOrder.nativeOrder());
  }

  public String dtype() {
    return dtype;
  }

  public List<Long> shape() {
    return Arrays.stream(shape).boxed().toList();
  }

  @Override
  public String toString() {
    return dtype + Arrays.toString(shape);
  }

  boolean isReadOnly() {
    return data.isReadOnly();
  }

  /** An array of jaxbind_buffer, valid while the tensors are reachable. */
  static long[] buffers(Tensor[] tensors) {
    long[] fields = new long[tensors.length * Bindings.BUFFER_FIELDS];
    int next = 0;
    for (Tensor tensor : tensors) {
      long description = Pointer.nativeValue(tensor.description);
      fields[next++] = tensor.address;
      fields[next++] = description + tensor.shapeBytes();
      fields[next++] = description;
      fields[next++] = tensor.shape.length;
    }
    return fields;
  }

  private long shapeBytes() {
    return (long) shape.length * Long.BYTES;
  }

  private static int bytesOf(String dtype, long[] shape) {
    Matcher name = DTYPE.matcher(dtype);
    if (!name.matches()) {
      throw new IllegalArgumentException(
          "There is no dtype \"" + dtype + "\". Pass NumPy's name, such as \"float32\".");
    }
    double bytes = name.group(1) == null ? 1 : Integer.parseInt(name.group(1)) / Byte.SIZE;
    for (long size : shape) {
      bytes *= size < 0 ? Double.NaN : size;
    }
    if (!(bytes <= Integer.MAX_VALUE - Bindings.ALIGNMENT)) {
      throw new IllegalArgumentException(
          "%s%s fits no ByteBuffer. Pass sizes that are not negative, and take under 2 GiB."
              .formatted(dtype, Arrays.toString(shape)));
    }
    return (int) bytes;
  }
}
