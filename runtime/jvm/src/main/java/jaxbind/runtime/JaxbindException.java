package jaxbind.runtime;

/** A failure that the runtime reported. */
public final class JaxbindException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The values of {@code jaxbind_status} in {@code jaxbind/runtime.h}, in order. */
  public enum Status {
    OK,
    BAD_ARGUMENT,
    BAD_PLUGIN,
    BAD_BUNDLE,
    UNSUPPORTED,
    RUN_FAILED,
    INTERNAL
  }

  private final Status status;

  JaxbindException(int code, String message) {
    super(message);
    Status[] known = Status.values();
    status = code < known.length ? known[code] : Status.INTERNAL;
  }

  public Status status() {
    return status;
  }
}
