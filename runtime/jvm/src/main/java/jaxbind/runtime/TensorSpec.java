package jaxbind.runtime;

import java.util.List;

/** An input or output of a program. The dtype is NumPy's name, such as "float32". */
public record TensorSpec(String name, String dtype, List<Long> shape, long bytes) {
  public TensorSpec {
    shape = List.copyOf(shape);
  }
}
