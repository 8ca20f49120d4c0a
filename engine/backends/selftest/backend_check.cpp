#include "baton/engine/backends/selftest/backend_check.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/backends/selftest/comparison.h"
#include "baton/engine/backends/selftest/path_cases.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/elementary.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

/// Calls `run(node, inputs, moment)` for each node in turn, which gives the node's outputs.
template <typename Run>
void run_case(const OperatorCase& given, const Run& run) {
  std::vector<Tensor> values;
  for (const TensorInfo& tensor : given.graph.tensors)
    values.push_back(tensor.role == Role::input ? given.inputs.at(tensor.name) : tensor.value);
  for (const Node& node : given.graph.nodes) {
    std::vector<Tensor> inputs;
    for (const TensorId id : node.inputs) inputs.push_back(values[id]);
    const std::vector<Tensor> outputs = run(node, inputs, kCheckedMoment);
    for (size_t i = 0; i < outputs.size(); ++i) values[node.outputs[i]] = outputs[i];
  }
}

/// Processors differ in the bits of a NaN.
void add_values(Checksum& checksum, const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return static_cast<void>(checksum.add(tensor));
  const Tensor copy = tensor.clone();
  for (float& value : copy.values<float>())
    value = std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : value;
  checksum.add(copy);
}

void check_case(const OperatorCase& given, Backend& backend, Backend& reference, BackendCheck& result) {
  run_case(given, [&](const Node& node, const std::vector<Tensor>& inputs, const Moment& moment) {
    const std::string name(node.primitive->name);
    std::vector<Tensor> expected = run_primitive(reference, *node.primitive, node.attributes, inputs, moment);
    try {
      ++result.kernels;
      const std::vector<Tensor> actual =
          run_primitive(backend, *node.primitive, node.attributes, inputs, moment);
      for (size_t i = 0; i < expected.size(); ++i)
        require_close(actual[i], expected[i], is_coarse(backend, node) ? kCoarseTolerance : kTolerance);
    } catch (const Error& failure) {
      if (failure.code() == Code::lost) throw;
      result.failures.try_emplace(name, failure.what());
    }
    return expected;
  });
}

constexpr int64_t kPinnedSteps = 3;
/// A GPU replays graphs only once it has seen the same work twice.
constexpr int64_t kReplayedSteps = 6;

Tensor wave(int64_t count, int64_t shift = 0) {
  Tensor values({DType::f32, {count}});
  for (int64_t i = 0; i < count; ++i)
    values.values<float>()[i] = static_cast<float>(elementary::sin(static_cast<double>(i + shift)));
  return values;
}

/// These two return the gradient's norm.
double update_by_half(Stage& stage) {
  const TensorMap changes = stage.changes(0);
  const double norm = total_norm(stage.gradient_norms(changes));
  stage.update(changes, {{0.01, 0.5F}});
  return norm;
}

double update_clipped(Stage& stage, const Backend& backend) {
  constexpr double kRate = 0.01;
  constexpr double kClipNorm = 20;
  if (backend.decides_updates()) return total_norm(stage.decide_update(0, {kRate}, kClipNorm));
  const TensorMap changes = stage.changes(0);
  const double norm = total_norm(stage.gradient_norms(changes));
  stage.update(changes, {{kRate, clip_scale(norm, kClipNorm)}});
  return norm;
}

/// Returns where the tensor is once the back end has asked for it. It need not ask.
std::shared_ptr<Tensor> offer_ahead(Backend& backend, const Tensor& values) {
  auto offered = std::make_shared<Tensor>(values);
  backend.expect_inputs([=](const auto& make) {
    *offered = make(values.type());
    offered->assign(values);
    return std::vector{*offered};
  });
  return offered;
}

/// All that a few steps of five micro-batches give. It takes the paths that single kernels do not: repeated
/// tasks, accumulation, norms, updates, codecs and batches that are sent ahead.
std::vector<Tensor> train(Backend& backend, const Optimizer& optimizer, Packing::Kind kind, int64_t steps) {
  constexpr int64_t kWidth = 5003;
  constexpr int kMicroBatches = 5;
  Builder builder({{.samples = 1, .micro_batches = kMicroBatches}});
  const TensorType type{DType::f32, {kWidth}};
  const Value x = builder.input("x", type);
  const Value y = ops::dropout(x * builder.state("w", type, Role::parameter), 0.5F, "mask");
  builder.output(OutputKind::result, "x", x);
  differentiate(builder, {{y, y}});
  Stage stage(backend, {.seed = 1, .optimizers = {{{"", optimizer}}}, .in_flight = 2});
  stage.add_graph(builder.finish());
  stage.restore("w", wave(kWidth));
  TensorMap inputs = {{"x", pack(wave(kWidth), {kind})}};
  std::vector<Tensor> results;
  for (int64_t step = 1; step <= steps; ++step) {
    stage.run({0, step}, inputs);
    for (int micro_batch = 0; micro_batch < kMicroBatches; ++micro_batch) {
      for (const Pass pass : {Pass::forward, Pass::backward}) {
        for (const Produced& produced : stage.run({0, step, pass, micro_batch}, inputs))
          results.push_back(unpack(backend.pack(produced.value, {kind}), type));
      }
    }
    stage.run({0, step, Pass::finish}, inputs);
    const auto next = offer_ahead(backend, pack(wave(kWidth, step < kPinnedSteps ? 0 : step), {kind}));
    const double norm = step <= kPinnedSteps ? update_by_half(stage) : update_clipped(stage, backend);
    inputs["x"] = *next;
    results.push_back(Tensor::floats({}, {static_cast<float>(norm)}));
  }
  backend.expect_inputs(nullptr);
  results.push_back(stage.state().at("w").clone());
  return results;
}

/// An optimizer and a link's codec for each run of train().
std::vector<std::pair<Optimizer, Packing::Kind>> training_cases() {
  using Kind = Packing::Kind;
  return {{Optimizer{}, Kind::fp32},
          {{.weight_decay = 0.1, .momentum = 0.9}, Kind::fp16},
          {{.kind = Optimizer::Kind::adam}, Kind::bf16},
          {{.kind = Optimizer::Kind::adamw, .weight_decay = 0.1}, Kind::int8}};
}

void check_training(Backend& backend, Backend& reference) {
  for (const auto& [optimizer, kind] : training_cases()) {
    const std::vector<Tensor> expected = train(reference, optimizer, kind, kReplayedSteps);
    try {
      const std::vector<Tensor> actual = train(backend, optimizer, kind, kReplayedSteps);
      for (size_t i = 0; i < expected.size(); ++i) require_close(actual.at(i), expected[i], kTolerance);
    } catch (const Error& failure) {
      throw error(failure.code(), "in training with {}, {}", Packing{kind}.name(), failure.what());
    }
  }
}

/// What went wrong, or nothing. The loss of the device is thrown.
std::string fault_in(const std::function<void()>& check) {
  try {
    check();
    return "";
  } catch (const Error& failure) {
    if (failure.code() == Code::lost) throw;
    return failure.what();
  }
}

// Usually all are right. If not, they are added one at a time, and each that spoils a result is left out.
void check_paths(Backend& backend, Backend& reference, BackendCheck& result) {
  std::vector<OperatorCase> all = operator_cases();
  std::ranges::move(compound_cases(), std::back_inserter(all));
  const PathCases cases(all, reference);
  const auto check = [&] {
    cases.check(backend);
    check_training(backend, reference);
  };
  for (const std::string& path : backend.fast_paths()) backend.offer_again(path);
  if (fault_in(check).empty()) return;
  for (const std::string& path : backend.fast_paths()) backend.withhold(path);
  for (const std::string& path : backend.fast_paths()) {
    backend.offer_again(path);
    const std::string fault = fault_in(check);
    if (fault.empty()) continue;
    result.wrong_paths[path] = fault;
    backend.withhold(path);
  }
}

}  // namespace

Names case_checksums(Backend& backend) {
  Names lines;
  for (const OperatorCase& given : operator_cases()) {
    uint64_t sum = 0;
    run_case(given, [&](const Node& node, const std::vector<Tensor>& inputs, const Moment& moment) {
      std::vector<Tensor> outputs = run_primitive(backend, *node.primitive, node.attributes, inputs, moment);
      // The order of a gradient's nodes follows the compiler, so their checksums are summed.
      Checksum own;
      for (const Tensor& output : outputs) add_values(own, output);
      sum += own.value();
      return outputs;
    });
    lines.push_back(fmt::format("{} {:016x}", given.graph.nodes[0].primitive->name, sum));
  }
  for (const auto& [optimizer, kind] : training_cases()) {
    Checksum checksum;
    for (const Tensor& result : train(backend, optimizer, kind, kPinnedSteps)) add_values(checksum, result);
    lines.push_back("training " + checksum.text());
  }
  return lines;
}

BackendCheck check_backend(Backend& backend, Backend& reference) {
  BackendCheck result;
  for (const std::string& path : backend.fast_paths()) backend.withhold(path);
  for (const OperatorCase& given : operator_cases()) check_case(given, backend, reference, result);
  result.fatal = fault_in([&] { check_training(backend, reference); });
  if (backend.fast_paths().empty()) return result;
  if (result.passes()) {
    try {
      check_paths(backend, reference, result);
    } catch (const Error& failure) {
      throw error(failure.code(), "{}, in the check of its fast paths", failure.what())
          .hint("BATON_GPU_WITHOUT can name those to leave out; see docs/gpu.md");
    }
    return result;
  }
  for (const std::string& path : backend.fast_paths())
    result.wrong_paths[path] = "it cannot be checked while plain kernels are wrong";
  return result;
}

}  // namespace baton
