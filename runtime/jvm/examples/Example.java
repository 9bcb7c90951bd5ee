import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import jaxbind.runtime.Program;
import jaxbind.runtime.Tensor;

/** Runs the bundles of export_bundles.py: java Example PLUGIN FOLDER */
public final class Example {
  public static void main(String[] args) throws IOException {
    Path plugin = Path.of(args[0]);
    Path folder = Path.of(args[1]);

    try (Program dot = Program.load(plugin, folder.resolve("dot.jaxbind"))) {
      Tensor x = Tensor.of(new float[] {1, 2, 3, 4}, 2, 2);
      Tensor y = Tensor.of(new float[] {1, 2, 1, 1}, 2, 2);
      Tensor z = Tensor.of(new float[] {2});
      float[] result = new float[4];
      dot.run(x, y, z).get(0).data().asFloatBuffer().get(result);
      System.out.println("Java: dot(x, y) / z = " + Arrays.toString(result));
      require(Arrays.equals(result, new float[] {1.5f, 2, 3.5f, 5}));
    }

    try (Program loss = Program.load(plugin, folder.resolve("loss.jaxbind"))) {
      List<Tensor> results = loss.run(Tensor.of(new double[] {0.5, -1.25, 2, 3.5}, 4));
      ByteBuffer bits = ByteBuffer.allocate(5 * Double.BYTES);
      results.forEach(result -> bits.put(result.data()));
      require(Arrays.equals(bits.array(), Files.readAllBytes(folder.resolve("loss.expected"))));
      double value = results.get(0).data().getDouble();
      System.out.println("Java: loss " + value + " and its gradient equal jax.jit's, bit for bit");
    }
  }

  private static void require(boolean isRight) {
    if (!isRight) {
      throw new AssertionError("The result is wrong.");
    }
  }
}
