#include "baton/engine/backends/selftest/backend_check.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/backends/selftest/operator_cases.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

constexpr double kTolerance = 1e-4;
/// Products of fewer bits.
constexpr double kCoarseTolerance = 3e-2;

/// Throws unless they agree, relative to the value or else to the tensor's root mean square.
void require_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  double squares = 0;
  for (int64_t i = 0; i < expected.elements(); ++i)
    squares += std::isfinite(expected.at(i)) ? std::pow(expected.at(i), 2) : 0;
  const double typical = std::sqrt(squares / static_cast<double>(expected.elements()));
  BATON_CHECK(actual.type() == expected.type());
  for (int64_t i = 0; i < expected.elements(); ++i) {
    const double ours = actual.at(i);
    const double theirs = expected.at(i);
    if (ours == theirs || (std::isnan(ours) && std::isnan(theirs)) ||
        (expected.dtype() == DType::f32 &&
         std::abs(ours - theirs) <= tolerance * (std::abs(theirs) + typical)))
      continue;
    throw error(Code::internal, "element {} of {} is {:.7g} instead of {:.7g}", i, to_string(expected.type()),
                ours, theirs);
  }
}

void check_case(const OperatorCase& given, Backend& backend, Backend& reference, BackendCheck& result) {
  const Graph& graph = given.graph;
  const Moment moment{.seed = 3, .step = 5, .micro_batch = {0, 0, 12, 6}, .secret = 7};
  std::vector<Tensor> values;
  for (const TensorInfo& tensor : graph.tensors)
    values.push_back(tensor.role == Role::input ? given.inputs.at(tensor.name) : tensor.value);
  for (const Node& node : graph.nodes) {
    const std::string name(node.primitive->name);
    std::vector<Tensor> inputs;
    for (const TensorId id : node.inputs) inputs.push_back(values[id]);
    const std::vector<Tensor> expected =
        run_primitive(reference, *node.primitive, node.attributes, inputs, moment);
    for (size_t i = 0; i < expected.size(); ++i) values[node.outputs[i]] = expected[i];
    const bool is_coarse = backend.name().starts_with("cuda-") &&
                           (name == "MatMul" || name.starts_with("Conv") || name.starts_with("Recurrence"));
    try {
      ++result.kernels;
      const std::vector<Tensor> actual =
          run_primitive(backend, *node.primitive, node.attributes, inputs, moment);
      for (size_t i = 0; i < expected.size(); ++i)
        require_close(actual[i], expected[i], is_coarse ? kCoarseTolerance : kTolerance);
    } catch (const Error& failure) {
      if (failure.code() == Code::lost) throw;
      result.failures.try_emplace(name, failure.what());
    }
  }
}

Tensor wave(int64_t count) {
  Tensor values({DType::f32, {count}});
  for (int64_t i = 0; i < count; ++i) values.values<float>()[i] = std::sin(static_cast<float>(i));
  return values;
}

/// All that a few steps of three micro-batches give. It takes the paths that single kernels do not: repeated
/// tasks, accumulation, norms, updates and codecs.
std::vector<Tensor> train(Backend& backend, const Optimizer& optimizer, Packing::Kind kind) {
  constexpr int64_t kWidth = 5003;
  constexpr int kMicroBatches = 3;
  Builder builder({{.samples = 1, .micro_batches = kMicroBatches}});
  const TensorType type{DType::f32, {kWidth}};
  const Value x = builder.input("x", type);
  const Value y = ops::dropout(x * builder.state("w", type, Role::parameter), 0.5F, "mask");
  builder.output(OutputKind::result, "x", x);
  differentiate(builder, {{y, y}});
  Stage stage(backend, {.seed = 1, .optimizers = {{{"", optimizer}}}, .in_flight = 2});
  stage.add_graph(builder.finish());
  stage.restore("w", wave(kWidth));
  const TensorMap inputs = {{"x", pack(wave(kWidth), {kind})}};
  std::vector<Tensor> results;
  for (int64_t step = 1; step <= 3; ++step) {
    stage.run({0, step}, inputs);
    for (int micro_batch = 0; micro_batch < kMicroBatches; ++micro_batch) {
      for (const Pass pass : {Pass::forward, Pass::backward}) {
        for (const Produced& produced : stage.run({0, step, pass, micro_batch}, inputs))
          results.push_back(unpack(backend.pack(produced.value, {kind}), type));
      }
    }
    stage.run({0, step, Pass::finish}, inputs);
    const TensorMap changes = stage.changes(0);
    results.push_back(Tensor::floats({}, {static_cast<float>(total_norm(stage.gradient_norms(changes)))}));
    stage.update(changes, {{0.01, 0.5F}});
  }
  results.push_back(stage.state().at("w").clone());
  return results;
}

}  // namespace

BackendCheck check_backend(Backend& backend, Backend& reference) {
  BackendCheck result;
  for (const OperatorCase& given : operator_cases()) check_case(given, backend, reference, result);
  using Kind = Packing::Kind;
  for (const auto& [optimizer, kind] :
       {std::pair{Optimizer{}, Kind::fp32},
        {{.weight_decay = 0.1, .momentum = 0.9}, Kind::fp16},
        {{.kind = Optimizer::Kind::adam}, Kind::bf16},
        {{.kind = Optimizer::Kind::adamw, .weight_decay = 0.1}, Kind::int8}}) {
    const std::vector<Tensor> expected = train(reference, optimizer, kind);
    try {
      const std::vector<Tensor> actual = train(backend, optimizer, kind);
      for (size_t i = 0; i < expected.size(); ++i) require_close(actual.at(i), expected[i], kTolerance);
    } catch (const Error& failure) {
      if (failure.code() == Code::lost) throw;
      if (result.fatal.empty())
        result.fatal = fmt::format("in training with {}, {}", Packing{kind}.name(), failure.what());
    }
  }
  return result;
}

}  // namespace baton
