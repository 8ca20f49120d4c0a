package baton;

import java.nio.charset.StandardCharsets;

/** The calls of capi/jni/binding.cpp. */
final class Native {
  static {
    System.loadLibrary("baton_jni");
  }

  private Native() {}

  static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static native long open(byte[] description);
  static native void close(long model);
  static native void forward(long model, Tensor[] inputs, boolean trains);
  static native void backward(long model, Tensor[] errors);
  static native double train(long model, Tensor[] inputsAndTarget);
  static native Tensor result(long model, int index, boolean isGradient);
  static native void update(long model);
  static native void setRate(long model, double rate);
  static native void save(long model, byte[] path);
  static native void restore(long model, byte[] path);
  static native int share(long model);
  static native void attach(long model, int descriptor);

  static native long startAgent(byte[] flags);
  static native void stopAgent(long agent);
  static native void setSensors(long agent, double battery, boolean isPlugged, double celsius);
  static native void awaitAgent(long agent);
  static native void closeAgent(long agent);
}
