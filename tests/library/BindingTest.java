import baton.Agent;
import baton.BatonException;
import baton.Model;
import baton.Tensor;
import java.io.File;
import java.util.Arrays;

/** The JNI binding on a desktop JVM. It writes in the working folder. */
public final class BindingTest {
  private static final String XOR =
      "{'input': [2], 'optimizer': {'type': 'adam', 'lr': 0.05}, 'layers': [{'type': 'dense', 'units': 8}, 'tanh',"
          + " {'type': 'dense', 'units': 2}]}";

  private static void expect(boolean holds, String what) {
    if (!holds) throw new AssertionError(what);
  }

  private static void expectFailure(String words, Runnable action) {
    try {
      action.run();
    } catch (BatonException failure) {
      expect(failure.getMessage().contains(words), failure.getMessage());
      return;
    }
    throw new AssertionError("no failure with: " + words);
  }

  public static void main(String[] arguments) {
    String description = XOR.replace('\'', '"');
    Tensor points = Tensor.of(new float[] {0, 0, 0, 1, 1, 0, 1, 1}, 4, 2);
    Tensor labels = Tensor.of(new long[] {0, 1, 1, 0}, 4);
    // Java's own coding of such a character is no UTF-8.
    String file = "state-\uD83D\uDE00";
    Model closed;
    try (Model model = new Model(description);
        Model restored = new Model(description);
        Model reader = new Model(description)) {
      reader.attach(model.share());
      double loss = 1;
      for (int step = 0; step < 200; ++step) loss = model.train(points, labels);
      expect(loss < 0.01, "the loss is " + loss);
      float[] scores = model.infer(points).floats();
      expect(scores[0] > scores[1] && scores[2] < scores[3], Arrays.toString(scores));
      expect(Arrays.equals(reader.infer(points).floats(), scores), "shared weights");
      model.save(file);
      expect(new File(file).isFile(), "the file's name");
      restored.restore(file);
      expect(Arrays.equals(restored.infer(points).floats(), scores), "restored weights");

      model.backward(model.forward(Tensor.of(new float[] {1, 0}, 1, 2)));
      expect(Arrays.equals(model.inputGradient(0).shape(), new long[] {1, 2}), "the gradient's shape");
      model.update();
      expect(!Arrays.equals(model.infer(points).floats(), scores), "an update");
      expectFailure("shape", () -> model.infer(Tensor.of(new float[3], 1, 3)));
      closed = model;
    }
    expectFailure("model", () -> closed.infer(points));
    expectFailure("no JSON", () -> new Model("{"));
    expectFailure("token", () -> new Agent("--name", "app", "--state", "state", "--join", "mangled"));
    try (Agent agent = new Agent("--name", "app", "--state", "state", "--join", "@no-token-yet", "--service")) {
      agent.stop();
      agent.await();
    }
  }
}
