package baton;

import java.util.Arrays;
import java.util.Objects;

/** A model on this device. Each method is the baton_model function of that name, and throws BatonException. */
public final class Model implements AutoCloseable {
  private long handle;

  public Model(String description) {
    handle = Native.open(Native.utf8(description));
  }

  /** Returns the first output. */
  public synchronized Tensor infer(Tensor... inputs) {
    Native.forward(handle, checked(inputs), false);
    return output(0);
  }

  /** Returns the first output. */
  public synchronized Tensor forward(Tensor... inputs) {
    Native.forward(handle, checked(inputs), true);
    return output(0);
  }

  /** Returns the loss. */
  public synchronized double train(Tensor[] inputs, Tensor target) {
    Tensor[] all = Arrays.copyOf(inputs, inputs.length + 1);
    all[inputs.length] = target;
    return Native.train(handle, checked(all));
  }

  public double train(Tensor input, Tensor target) {
    return train(new Tensor[] {input}, target);
  }

  public synchronized void backward(Tensor... externalErrors) {
    Native.backward(handle, checked(externalErrors));
  }

  public synchronized Tensor output(int index) {
    return Native.result(handle, index, false);
  }

  public synchronized Tensor inputGradient(int index) {
    return Native.result(handle, index, true);
  }

  public synchronized void update() {
    Native.update(handle);
  }

  public synchronized void setRate(double rate) {
    Native.setRate(handle, rate);
  }

  public synchronized void save(String path) {
    Native.save(handle, Native.utf8(path));
  }

  public synchronized void restore(String path) {
    Native.restore(handle, Native.utf8(path));
  }

  public synchronized int share() {
    return Native.share(handle);
  }

  public synchronized void attach(int descriptor) {
    Native.attach(handle, descriptor);
  }

  @Override
  public synchronized void close() {
    Native.close(handle);
    handle = 0;
  }

  private static Tensor[] checked(Tensor[] tensors) {
    Tensor[] copy = tensors.clone();
    for (Tensor tensor : copy) Objects.requireNonNull(tensor);
    return copy;
  }
}
