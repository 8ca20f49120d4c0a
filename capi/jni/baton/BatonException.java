package baton;

import java.nio.charset.StandardCharsets;

/** A failed call. */
public final class BatonException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The baton_status of baton.h. */
  public final int status;

  BatonException(int status, byte[] message) {
    super(new String(message, StandardCharsets.UTF_8));
    this.status = status;
  }
}
