#include "baton/engine/backends/selftest/path_cases.h"

#include <algorithm>
#include "baton/engine/backends/selftest/comparison.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/executable.h"

namespace baton {

PathCases::PathCases(const std::vector<OperatorCase>& cases, Backend& reference) {
  for (size_t number = 0; number < cases.size(); ++number) {
    const Node& first = cases[number].graph.nodes.at(0);
    // With one micro-batch these only rename. The check's few steps of training have them.
    if (!leaves_lane(first))
      add(cases[number], fmt::format("case {} ({})", number, first.primitive->name), reference);
  }
}

void PathCases::add(const OperatorCase& given, const std::string& name, Backend& reference) {
  const Graph& own = given.graph;
  std::vector<TensorId> ids(own.tensors.size());
  std::vector<Tensor> values(own.tensors.size());
  for (size_t id = 0; id < ids.size(); ++id) {
    TensorInfo tensor = own.tensors[id];
    if (tensor.role == Role::computed) continue;
    values[id] = tensor.value;
    if (tensor.role == Role::input) {
      values[id] = given.inputs.at(tensor.name);
      tensor = {.name = std::to_string(inputs_.size()), .type = tensor.type, .role = Role::frozen};
      inputs_[tensor.name] = values[id].clone();
    }
    ids[id] = graph_.add_tensor(tensor);
  }
  const size_t first_node = graph_.nodes.size();
  for (Node node : own.nodes) {
    const std::vector<TensorId> outputs = node.outputs;
    std::vector<Tensor> inputs;
    for (TensorId& id : node.inputs) {
      inputs.push_back(values[id]);
      id = ids[id];
    }
    const std::vector<Tensor> results =
        run_primitive(reference, *node.primitive, node.attributes, inputs, kCheckedMoment);
    const Node& added = graph_.add_node(std::move(node));
    for (size_t index = 0; index < outputs.size(); ++index) {
      ids[outputs[index]] = added.outputs[index];
      values[outputs[index]] = results[index];
    }
  }
  for (const TensorId id : given.results) {
    graph_.outputs.push_back({.tensor = ids[id]});
    expected_.push_back({values[id], name, first_node, graph_.nodes.size()});
  }
}

// Unlike a single kernel, a lowered graph also stores the results of its products in bf16, and its
// gradients start from its own results.
double PathCases::tolerance_of(const Expected& expected, const Backend& backend) const {
  for (size_t index = expected.first_node; index < expected.end_node; ++index) {
    const Node& node = graph_.nodes[index];
    if (is_coarse(backend, node) || node.attributes.flag(kBf16)) return 2 * kCoarseTolerance;
  }
  return kTolerance;
}

void PathCases::check(Backend& backend) const {
  for (Graph& form : backend.lowered_forms(graph_)) check_form(std::move(form), backend);
}

void PathCases::check_form(Graph form, Backend& backend) const {
  // Kernel by kernel, recorded, and then replayed in whatever way it has.
  constexpr int kRuns = 4;
  Executable executable(std::move(form), backend);
  Arena arena;
  arena.reserve(executable.arena_bytes(), backend.memory());
  TensorMap state;
  for (const auto& [name, value] : inputs_) state[name] = value.clone().moved_to(backend.memory());
  executable.bind(arena.data(), state);
  const Graph& lowered = executable.graph();
  const Tensor rubbish({DType::u8, {static_cast<int64_t>(executable.arena_bytes())}});
  std::ranges::fill(rubbish.bytes(), std::byte{0xff});
  for (int run = 0; run < kRuns; ++run) {
    Tensor::wrap(rubbish.type(), arena.data(), backend.memory()).assign(rubbish);
    std::vector<Tensor> results(expected_.size());
    for (const Task& task : executable.tasks().all()) {
      executable.run(task, kCheckedMoment, {});
      for (const int index : task.outputs) {
        const TensorId id = lowered.outputs[index].tensor;
        results[index] =
            backend.fetch(Tensor::wrap(lowered.type(id), executable.address(id, {}), backend.memory()));
      }
    }
    backend.await_fetches();
    for (size_t index = 0; index < results.size(); ++index) {
      try {
        require_close(results[index], expected_[index].value, tolerance_of(expected_[index], backend));
      } catch (const Error& failure) {
        throw error(Code::internal, "in {}, {}", expected_[index].origin, failure.what());
      }
    }
  }
}

}  // namespace baton
