package jaxbind.runtime;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import jaxbind.runtime.JaxbindException.Status;

/** java ProgramTest PLUGIN FOLDER. It needs no test library, so that it runs offline. */
public final class ProgramTest {
  private static final Tensor X = Tensor.of(new double[] {0.5, -1.25, 2, 3.5}, 4);

  public static void main(String[] args) throws Exception {
    Path plugin = Path.of(args[0]);
    Path bundle = Path.of(args[1], "loss.jaxbind");
    ByteBuffer expected = ByteBuffer.wrap(Files.readAllBytes(Path.of(args[1], "loss.expected")));
    byte[] bytes = Files.readAllBytes(bundle);

    fails(Status.BAD_PLUGIN, "Cannot load", () -> Program.load(bundle.resolve("none"), bundle));
    fails(Status.BAD_BUNDLE, "Cannot read", () -> Program.load(plugin, bundle.resolve("none")));
    fails(Status.BAD_BUNDLE, "truncated", () -> Program.load(plugin, Arrays.copyOf(bytes, 500)));
    try (Program program = Program.load(plugin, bytes)) {
      expect(program.inputs(), List.of(new TensorSpec("x", "float64", List.of(4L), 32)));
      expect(program.outputs().get(0), new TensorSpec("result[0]", "float64", List.of(), 8));
      refusesBadArguments(program);
      fillsTheCallersBuffer(program, expected);
    }
    refusesBadTensors();
    closesWhileThreadsRun(Program.load(plugin, bundle), expected.slice(8, 32));
    expect(Files.readString(Path.of("/proc/self/maps")).contains("libpython"), false);
    System.out.println("Java: tests passed");
  }

  private static void refusesBadArguments(Program program) {
    fails(Status.BAD_ARGUMENT, "but got 0", () -> program.run());
    fails(Status.BAD_ARGUMENT, "but got 2", () -> program.run(X, X));
    fails(Status.BAD_ARGUMENT, "not float32[4]", () -> program.run(Tensor.allocate("float32", 4)));
    fails(Status.BAD_ARGUMENT, "not float64[0]", () -> program.run(Tensor.allocate("float64", 0)));
    fails(Status.BAD_ARGUMENT, "output 0", () -> program.run(List.of(X), List.of(X, X)));
    Tensor nan = Tensor.of(new double[] {0, 0, 0, Double.NaN}, 4);
    fails(Status.RUN_FAILED, "softplus got a NaN", () -> program.run(nan));
    Tensor readOnly = Tensor.wrap(inOrder(X.data().asReadOnlyBuffer()), "float64", 4);
    refuses("read-only", () -> program.run(List.of(X), List.of(X, readOnly)));
  }

  private static void fillsTheCallersBuffer(Program program, ByteBuffer expected) {
    ByteBuffer buffer = inOrder(ByteBuffer.allocateDirect(40));
    Tensor value = Tensor.wrap(buffer.limit(8), "float64");
    Tensor gradient = Tensor.wrap(buffer.limit(40).position(8), "float64", 4);
    program.run(List.of(X), List.of(value, gradient));
    expect(buffer.clear(), expected);
  }

  private static void refusesBadTensors() {
    refuses("allocateDirect", () -> Tensor.wrap(inOrder(ByteBuffer.allocate(8)), "float64"));
    refuses("nativeOrder", () -> Tensor.wrap(ByteBuffer.allocateDirect(8), "float64"));
    refuses("takes 32 bytes", () -> Tensor.of(new double[3], 4));
    refuses("no dtype", () -> Tensor.allocate("double", 4));
    refuses("not negative", () -> Tensor.allocate("float64", -2, -2));
    refuses("2 GiB", () -> Tensor.allocate("float64", 1L << 32, 1L << 32));
  }

  private static void closesWhileThreadsRun(Program program, ByteBuffer gradient) throws Exception {
    CountDownLatch busy = new CountDownLatch(2000);
    Callable<Object> runUntilClosed =
        () -> {
          try {
            for (; ; busy.countDown()) {
              expect(program.run(X).get(1).data(), gradient);
            }
          } catch (IllegalStateException closed) {
            return null;
          } finally {
            while (busy.getCount() > 0) {
              busy.countDown();
            }
          }
        };
    ExecutorService pool = Executors.newCachedThreadPool();
    List<Future<Object>> threads =
        Collections.nCopies(4, runUntilClosed).stream().map(pool::submit).toList();
    pool.shutdown();
    busy.await();
    program.close();
    program.close();
    for (Future<Object> thread : threads) {
      thread.get();
    }
  }

  private static ByteBuffer inOrder(ByteBuffer buffer) {
    return buffer.order(ByteOrder.nativeOrder());
  }

  private static void expect(Object actual, Object expected) {
    if (!actual.equals(expected)) {
      throw new AssertionError("Expected " + expected + ", not " + actual);
    }
  }

  private static void fails(Status status, String text, Runnable action) {
    expect(thrown(JaxbindException.class, text, action).status(), status);
  }

  private static void refuses(String text, Runnable action) {
    thrown(IllegalArgumentException.class, text, action);
  }

  private static <T extends Exception> T thrown(Class<T> type, String text, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException error) {
      if (type.isInstance(error) && error.getMessage().contains(text)) {
        return type.cast(error);
      }
      throw error;
    }
    throw new AssertionError("Expected a " + type + " that says " + text);
  }
}
