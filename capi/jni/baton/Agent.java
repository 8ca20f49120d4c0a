package baton;

/** An agent in a thread of its own. Any thread may call these. */
public final class Agent implements AutoCloseable {
  /** Held while a thread waits, so that none frees the agent meanwhile. */
  private final Object waiting = new Object();

  private long handle;
  private boolean isStopped;

  /** Starts it with the flags of baton-agent. An app must give --state. */
  public Agent(String... flags) {
    handle = Native.startAgent(Native.utf8(String.join("\0", flags) + "\0"));
  }

  /** Asks it to hand its stages over and end. */
  public synchronized void stop() {
    isStopped = true;
    Native.stopAgent(handle);
  }

  /** Passes on what BatteryManager says, since an app may not read the battery's files. The charge is from 0 to 1. */
  public synchronized void setSensors(double battery, boolean isPlugged, double celsius) {
    Native.setSensors(handle, battery, isPlugged, celsius);
  }

  /** Waits for its end, and throws BatonException if it failed. */
  public void await() {
    synchronized (waiting) {
      Native.awaitAgent(handle);
    }
  }

  @Override
  public void close() {
    synchronized (this) {
      if (!isStopped) stop();
    }
    synchronized (waiting) {
      synchronized (this) {
        if (handle == 0) return;
        try {
          Native.awaitAgent(handle);
        } catch (BatonException failure) {
          // It has ended, which is all that closing needs.
        }
        Native.closeAgent(handle);
        handle = 0;
      }
    }
  }
}
