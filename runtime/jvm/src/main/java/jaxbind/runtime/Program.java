package jaxbind.runtime;

import com.sun.jna.Pointer;
import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongFunction;

/**
 * A compiled bundle, which many threads may run at once. A bundle holds native code: load only
 * trusted ones. Every failure of the runtime is a {@link JaxbindException}.
 *
 * <p>JNA must be able to find {@code libjaxbind_runtime.so}, as through {@code jna.library.path}.
 */
public final class Program implements AutoCloseable {
  private static final Cleaner CLEANER = Cleaner.create();

  private final long handle;
  private final List<TensorSpec> inputs;
  private final List<TensorSpec> outputs;
  private final Cleaner.Cleanable free;
  private final ReadWriteLock closing = new ReentrantReadWriteLock();
  private boolean closed;

  private Program(long handle) {
    this.handle = handle;
    inputs = specs(index -> Bindings.jaxbind_input(handle, index));
    outputs = specs(index -> Bindings.jaxbind_output(handle, index));
    free = CLEANER.register(this, () -> Bindings.jaxbind_free(handle));
  }

  /** {@code plugin} is XLA's PJRT plugin for the CPU. */
  public static Program load(Path plugin, Path bundle) {
    long[] handle = new long[1];
    Bindings.check(Bindings.jaxbind_load(Bindings.text(plugin), Bindings.text(bundle), handle));
    return new Program(handle[0]);
  }

  /** Loads a bundle from memory, such as a resource. */
  public static Program load(Path plugin, byte[] bundle) {
    long[] handle = new long[1];
    Bindings.check(
        Bindings.jaxbind_load_bytes(Bindings.text(plugin), bundle, bundle.length, handle));
    return new Program(handle[0]);
  }

  public List<TensorSpec> inputs() {
    return inputs;
  }

  public List<TensorSpec> outputs() {
    return outputs;
  }

  /** Returns new tensors. */
  public List<Tensor> run(Tensor... arguments) {
    List<Tensor> results = outputs.stream().map(Tensor::allocate).toList();
    run(Arrays.asList(arguments), results);
    return results;
  }

  /** Fills the caller's tensors, which is cheaper than allocating them in each call. */
  public void run(List<Tensor> arguments, List<Tensor> results) {
    Tensor[] in = arguments.toArray(Tensor[]::new);
    Tensor[] out = results.toArray(Tensor[]::new);
    for (Tensor result : out) {
      if (result.isReadOnly()) {
        throw new IllegalArgumentException("An output is read-only. Wrap a writable buffer.");
      }
    }
    closing.readLock().lock();
    try {
      if (closed) {
        throw new IllegalStateException("The program is closed. Load it again.");
      }
      Bindings.check(
          Bindings.jaxbind_run(
              handle, Tensor.buffers(in), in.length, Tensor.buffers(out), out.length));
    } finally {
      closing.readLock().unlock();
      Reference.reachabilityFence(in);
      Reference.reachabilityFence(out);
      Reference.reachabilityFence(this);
    }
  }

  /** Waits for runs that are under way. Does nothing the second time. */
  @Override
  public void close() {
    closing.writeLock().lock();
    try {
      closed = true;
      free.clean();
    } finally {
      closing.writeLock().unlock();
    }
  }

  private static List<TensorSpec> specs(LongFunction<Pointer> specAt) {
    List<TensorSpec> specs = new ArrayList<>();
    for (Pointer next; (next = specAt.apply(specs.size())) != null; ) {
      long[] fields = next.getLongArray(0, Bindings.SPEC_FIELDS);
      long[] shape = new Pointer(fields[2]).getLongArray(0, (int) fields[3]);
      specs.add(
          new TensorSpec(
              Bindings.readText(fields[0]),
              Bindings.readText(fields[1]),
              Arrays.stream(shape).boxed().toList(),
              fields[4]));
    }
    return List.copyOf(specs);
  }
}
