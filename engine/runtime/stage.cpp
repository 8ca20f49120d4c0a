#include "baton/engine/runtime/stage.h"

#include <algorithm>

#include <set>
#include "baton/engine/formats/packing.h"

namespace baton {
namespace {

/// As the back end addresses them, which the host may not be able to.
std::span<float> floats_of(const Tensor& tensor) {
  BATON_CHECK(tensor.dtype() == DType::f32);
  return {reinterpret_cast<float*>(tensor.data()), static_cast<size_t>(tensor.elements())};
}

}  // namespace

Tensor Stage::view(const Executable& executable, TensorId id, const MicroBatch& micro_batch) const {
  return Tensor::wrap(executable.graph().type(id), executable.address(id, micro_batch), backend_.memory());
}

int Stage::add_graph(Graph graph) {
  const Executable& added = graphs_.emplace_back(std::move(graph), backend_, options_.in_flight);
  for (const TensorInfo& tensor : added.graph().tensors) {
    if (is_state(tensor.role))
      BATON_CHECK(expected_.emplace(tensor.name, tensor.type).first->second == tensor.type);
  }
  for (const Output& output : added.graph().outputs) {
    if (!output.updates_state()) continue;
    const TensorType& type = added.graph().type(output.tensor);
    BATON_CHECK(expected_.emplace(output.name, type).first->second == type);
    updated_.insert(output.name);
    if (output.kind == OutputKind::gradient) trained_.insert(output.name);
  }
  bound_ = false;
  return static_cast<int>(graphs_.size() - 1);
}

size_t Stage::arena_bytes() const {
  size_t bytes = 0;
  for (const Executable& executable : graphs_) bytes = std::max(bytes, executable.arena_bytes());
  return bytes;
}

size_t Stage::updated_bytes() const {
  size_t bytes = 0;
  for (const std::string& name : updated_) bytes += expected_.at(name).bytes();
  return bytes;
}

size_t Stage::optimizer_bytes() const {
  size_t bytes = 0;
  for (const std::string& name : trained_)
    bytes += expected_.at(name).bytes() * options_.optimizers.of(name).slots().size();
  return bytes;
}

size_t Stage::planned_bytes() const {
  size_t bytes = arena_bytes() + optimizer_bytes();
  for (const auto& entry : expected_) bytes += entry.second.bytes();
  return bytes;
}

void Stage::restore(const std::string& name, Tensor value) {
  // The optimizer's counts stay on the host. bind() moves any other integers.
  state_.insert_or_assign(name,
                          value.dtype() == DType::f32 ? value.moved_to(backend_.memory()) : std::move(value));
  bound_ = false;
}

void Stage::overwrite(const std::string& name, const Tensor& value) {
  const auto found = state_.find(name);
  if (found == state_.end() || found->second.type() != value.type()) return restore(name, value.clone());
  found->second.assign(value);
}

void Stage::clear_state() {
  state_.clear();
  bound_ = false;
}

void Stage::bind() {
  for (const auto& [name, type] : expected_) {
    const auto found = state_.find(name);
    if (found == state_.end()) throw error(Code::data, "there is no value for '{}'", name);
    if (found->second.type() != type) {
      throw error(Code::shape, "'{}' must be {}, but is {}", name, to_string(type),
                  to_string(found->second.type()));
    }
    found->second = found->second.moved_to(backend_.memory());
  }
  arena_.reserve(arena_bytes(), backend_.memory());
  for (Executable& executable : graphs_) executable.bind(arena_.data(), state_);
  bound_ = true;
}

Moment Stage::moment_of(const TaskCall& call) const {
  Moment moment{options_.seed, call.step, {}, options_.secret};
  if (call.micro_batch >= 0)
    moment.micro_batch = locate_micro_batch(graph(call.graph).lanes, call.micro_batch);
  moment.micro_batch.first_sample += call.first_sample;
  return moment;
}

const Task& Stage::place_inputs(const TaskCall& call, const Moment& moment, const TensorMap& inputs) {
  if (!bound_) bind();
  const Executable& executable = graphs_.at(call.graph);
  const Task& task = executable.tasks().at(call.pass, moment.micro_batch.lane);
  for (const TensorId id : task.inputs) {
    const TensorInfo& wanted = executable.graph().tensors[id];
    const auto found = inputs.find(wanted.name);
    if (found == inputs.end()) throw error(Code::data, "input '{}' is missing", wanted.name);
    if (packing_of(found->second, wanted.type).is_lossless() && found->second.type() != wanted.type) {
      throw error(Code::shape, "input '{}' must be {}, but is {}", wanted.name, to_string(wanted.type),
                  to_string(found->second.type()));
    }
    backend_.unpack(found->second, view(executable, id, moment.micro_batch));
  }
  return task;
}

std::vector<Produced> Stage::run(const TaskCall& call, const TensorMap& inputs) {
  Executable& executable = graphs_.at(call.graph);
  const Moment moment = moment_of(call);
  const Task& task = place_inputs(call, moment, inputs);
  if (options_.progress) options_.progress(kCoding);
  executable.run(task, moment, options_.progress);

  std::vector<Produced> produced;
  for (const int index : task.outputs) {
    const Output& output = executable.graph().outputs[index];
    if (output.updates_state()) continue;
    produced.push_back({output, view(executable, output.tensor, moment.micro_batch)});
  }
  return produced;
}

bool Stage::is_last_task(const TaskCall& call) const {
  const Executable& executable = graphs_.at(call.graph);
  const Graph& step = executable.graph();
  if (is_per_micro_batch(call.pass) && call.micro_batch + 1 < step.micro_batches()) return false;
  for (const Pass later : {Pass::forward, Pass::backward, Pass::deferred, Pass::finish}) {
    const int lane = is_per_micro_batch(later) ? static_cast<int>(step.lanes.size()) - 1 : kOncePerStep;
    const Task& task = executable.tasks().at(later, lane);
    if (later > call.pass && !task.empty()) return false;
  }
  return true;
}

std::optional<NonFinite> Stage::find_non_finite(const std::vector<std::pair<TaskCall, TensorMap>>& tasks) {
  Executable& executable = graphs_.at(tasks.at(0).first.graph);
  const Graph& step = executable.graph();
  NonFiniteTracer tracer(step);
  for (TensorId id = 0; id < std::ssize(step.tensors); ++id) {
    const Role role = step.tensors[id].role;
    if (is_state(role) || role == Role::constant) tracer.see_given(id, kOncePerStep, view(executable, id));
  }
  std::optional<NonFinite> first;
  for (const auto& [call, inputs] : tasks) {
    const Moment moment = moment_of(call);
    const int micro_batch = call.micro_batch;
    const Task& task = place_inputs(call, moment, inputs);
    for (const TensorId id : task.inputs)
      tracer.see_given(id, micro_batch, view(executable, id, moment.micro_batch));
    executable.run_node_by_node(task, moment, [&](const Node& node) {
      for (const TensorId id : node.outputs)
        tracer.see_computed(id, micro_batch, view(executable, id, moment.micro_batch));
      if (options_.progress) options_.progress("searching");
    });
    for (const int index : task.outputs)
      keep_earlier(first, tracer.origin_of(step.outputs[index].tensor, micro_batch));
  }
  return first;
}

TensorMap Stage::snapshot() const {
  TensorMap copies;
  for (const std::string& name : updated_) {
    copies[name] = state_.at(name).clone();
    for (const std::string& kept : options_.optimizers.of(name).state_names(name)) {
      if (const auto found = state_.find(kept); found != state_.end()) copies[kept] = found->second.clone();
    }
  }
  return copies;
}

TensorMap Stage::changes(int graph) const {
  TensorMap found;
  const Executable& executable = graphs_.at(graph);
  for (const Output& output : executable.graph().outputs) {
    if (output.updates_state()) found[output.name] = view(executable, output.tensor);
  }
  return found;
}

TensorMap Stage::gradients(int graph) const {
  TensorMap found = changes(graph);
  std::erase_if(found, [&](const auto& entry) { return !trains(entry.first); });
  return found;
}

SquaredNorms Stage::gradient_norms(const TensorMap& changes) {
  Names names;
  std::vector<Tensor> gradients;
  for (const auto& [name, change] : changes) {
    if (!trains(name)) continue;
    names.push_back(name);
    gradients.push_back(change.moved_to(backend_.memory()));
  }
  const std::vector<double> squares = backend_.squared_norms(gradients);
  SquaredNorms norms;
  for (size_t i = 0; i < names.size(); ++i) norms[names[i]] = squares[i];
  return norms;
}

std::span<float> Stage::slot(const std::string& name, const TensorType& type) {
  auto found = state_.find(name);
  if (found == state_.end())
    found = state_.emplace(name, Tensor::zeros(type).moved_to(backend_.memory())).first;
  if (found->second.type() != type) {
    throw error(Code::shape, "'{}' must be {}, but is {}", name, to_string(type),
                to_string(found->second.type()));
  }
  return floats_of(found->second);
}

void Stage::update(const TensorMap& changes, const std::vector<GroupUpdate>& updates) {
  for (const auto& [name, change] : changes) {
    const Tensor& target = state_.at(name);

    BATON_CHECK(change.type() == target.type());
    if (!trains(name)) {
      target.assign(change);
      continue;
    }
    const Tensor gradient = change.moved_to(backend_.memory());
    UpdateBuffers buffers{floats_of(target), floats_of(gradient)};
    const Optimizer& optimizer = options_.optimizers.of(name);
    const GroupUpdate& step = updates.at(options_.optimizers.index_of(name));
    const Names kept = optimizer.state_names(name);
    for (size_t i = 0; i + 1 < kept.size(); ++i) buffers.slots.at(i) = slot(kept[i], target.type());
    // Counted for each parameter, so that all state is keyed by a tensor's name and can move with it.
    Tensor& count = state_[kept.back()];
    if (!count.defined()) count = Tensor::integers({}, {0});
    backend_.update({optimizer, step.rate, step.gradient_scale, ++count.values<int64_t>()[0]}, buffers);
  }
}

}  // namespace baton
