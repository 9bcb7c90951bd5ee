import java.nio.file.Path;
import java.util.List;
import java.util.Scanner;
import jaxbind.runtime.Program;
import jaxbind.runtime.Tensor;

/** As bench/call_cost.c, from Java. */
public final class CallCost {
  public static void main(String[] args) {
    try (Program program = Program.load(Path.of(args[0]), Path.of(args[1]));
        Scanner requests = new Scanner(System.in)) {
      List<Tensor> inputs = program.inputs().stream().map(Tensor::allocate).toList();
      List<Tensor> outputs = program.outputs().stream().map(Tensor::allocate).toList();
      while (requests.hasNextLong()) {
        long calls = requests.nextLong();
        long start = System.nanoTime();
        for (long call = 0; call < calls; call++) {
          program.run(inputs, outputs);
        }
        System.out.println((System.nanoTime() - start) / 1e9 / calls);
      }
    }
  }
}
