package baton;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** Values that never change, row-major, with the batch first. */
public final class Tensor {
  // As baton_dtype.
  private static final int FLOAT32 = 0;
  private static final int INT64 = 1;
  private static final int UINT8 = 2;

  private final int type;
  private final long[] shape;
  private final ByteBuffer data;

  private Tensor(int type, long[] shape, int count) {
    long expected = 1;
    for (long size : shape) expected = Math.multiplyExact(expected, size);
    if (expected != count) {
      throw new IllegalArgumentException(count + " values do not have the shape " + Arrays.toString(shape));
    }
    this.type = type;
    this.shape = shape.clone();
    data = ByteBuffer.allocateDirect(Math.multiplyExact(count, width(type)));
  }

  Tensor(int type, long[] shape, byte[] bytes) {
    this(type, shape, bytes.length / width(type));
    view(type).put(bytes);
  }

  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = new Tensor(FLOAT32, shape, values.length);
    tensor.view(FLOAT32).asFloatBuffer().put(values);
    return tensor;
  }

  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = new Tensor(INT64, shape, values.length);
    tensor.view(INT64).asLongBuffer().put(values);
    return tensor;
  }

  public static Tensor of(byte[] values, long... shape) {
    return new Tensor(UINT8, shape, values);
  }

  public long[] shape() {
    return shape.clone();
  }

  public float[] floats() {
    float[] values = new float[data.capacity() / Float.BYTES];
    view(FLOAT32).asFloatBuffer().get(values);
    return values;
  }

  public long[] longs() {
    long[] values = new long[data.capacity() / Long.BYTES];
    view(INT64).asLongBuffer().get(values);
    return values;
  }

  /** Of any type, in this machine's byte order. */
  public byte[] bytes() {
    byte[] values = new byte[data.capacity()];
    view(type).get(values);
    return values;
  }

  private static int width(int type) {
    return type == FLOAT32 ? Float.BYTES : type == INT64 ? Long.BYTES : 1;
  }

  private ByteBuffer view(int wanted) {
    if (wanted != type) throw new IllegalStateException("the tensor's values have another type");
    return data.duplicate().order(ByteOrder.nativeOrder());
  }
}
