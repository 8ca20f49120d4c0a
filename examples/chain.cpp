// Three sub-models, chained by external errors, learn XOR. Each could be on a device of its own: only
// activations go forward, and only external errors come back.
#include <baton/engine/layers/layers.h>
#include <baton/engine/runtime/criterion.h>
#include <baton/engine/runtime/module.h>
#include <array>

namespace {

using baton::Setting;
using baton::Tensor;

baton::Module dense(int64_t inputs, int64_t units, bool is_last, uint64_t seed) {
  Setting layers = Setting::list({Setting::map({{"type", "dense"}, {"units", units}})});
  if (!is_last) layers.append("tanh");
  const baton::TensorType example{baton::DType::f32, {1, inputs}};
  return baton::Module(baton::build_model(layers, {{{"input", example}}, seed}),
                       {.optimizer = {.kind = baton::Optimizer::Kind::adam}});
}

int run() {
  std::array stages = {dense(2, 16, false, 1), dense(16, 16, false, 2), dense(16, 2, true, 3)};
  baton::Criterion criterion("cross_entropy");
  const Tensor samples = Tensor::floats({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1});
  const Tensor labels = Tensor::integers({4}, {0, 1, 1, 0});
  double loss = 0;
  for (int step = 0; step <= 200; ++step) {
    Tensor activation = samples;
    for (baton::Module& stage : stages)
      activation = stage.forward({{"input", activation}}).at(stage.model().outputs[0]);
    auto [mean, external_error] = criterion.evaluate(activation, labels);
    for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
      external_error = stage->backward({{stage->model().outputs[0], external_error}}).at("input");
      stage->update(0.02);
    }
    loss = mean;
    if (step % 50 == 0) fmt::print("step {}: loss {:.4f}\n", step, loss);
  }
  return loss < 0.01 ? 0 : 1;
}

}  // namespace

int main() { return baton::run_reporting_errors(run); }
