/* Trains on the device: is a point inside the unit circle? It then saves the model, restores it into another,
 * and asks that one about two points. Usage: example-on-device [FILE] */
#include <baton.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBatch = 64 };

static const char kModel[] =
    "{\"input\": [2], \"layers\": [{\"type\": \"dense\", \"units\": 32}, \"relu\", {\"type\": \"dense\", "
    "\"units\": 2}],"
    " \"optimizer\": {\"type\": \"adam\", \"lr\": 0.02}}";

static void check(baton_status status) {
  if (status == BATON_OK) return;
  fprintf(stderr, "%s\n", baton_last_error());
  exit(1);
}

static double train_step(baton_model* model) {
  float points[kBatch][2];
  int64_t inside[kBatch];
  for (int i = 0; i < kBatch; ++i) {
    for (int axis = 0; axis < 2; ++axis) points[i][axis] = (float)(rand() % 2500) / 1000 - 1.25F;
    inside[i] = points[i][0] * points[i][0] + points[i][1] * points[i][1] < 1;
  }
  const int64_t shape[] = {kBatch, 2};
  const baton_tensor input = {BATON_FLOAT32, 2, shape, points};
  const baton_tensor target = {BATON_INT64, 1, shape, inside};
  double loss = 0;
  check(baton_model_train(model, &input, 1, &target, &loss));
  return loss;
}

int main(int argc, char** argv) {
  const char* file = argc > 1 ? argv[1] : "circle.safetensors";
  baton_model* model = NULL;
  check(baton_model_open(kModel, &model));
  for (int step = 0; step <= 300; ++step) {
    const double loss = train_step(model);
    if (step % 100 == 0) printf("step %d: loss %.4f\n", step, loss);
  }
  check(baton_model_save(model, file));
  baton_model_close(model);

  check(baton_model_open(kModel, &model));
  check(baton_model_restore(model, file));
  const float points[2][2] = {{0.1F, -0.2F}, {1.1F, 0.9F}};
  const int64_t shape[] = {2, 2};
  const baton_tensor input = {BATON_FLOAT32, 2, shape, points};
  baton_tensor output;
  check(baton_model_infer(model, &input, 1));
  check(baton_model_output(model, 0, &output));
  const float* scores = output.data;
  for (int i = 0; i < 2; ++i)
    printf("(%.1f, %.1f) is %s\n", points[i][0], points[i][1],
           scores[2 * i + 1] > scores[2 * i] ? "inside" : "outside");
  baton_model_close(model);
  return 0;
}
