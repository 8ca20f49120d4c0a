#include "baton/engine/runtime/stage.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/packing.h"
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/optim/sparse_gradients.h"

namespace baton {
namespace {

/// As the back end addresses them, which the host may not be able to.
std::span<float> floats_of(const Tensor& tensor) {
  BATON_CHECK(tensor.dtype() == DType::f32);
  return {reinterpret_cast<float*>(tensor.data()), static_cast<size_t>(tensor.elements())};
}

}  // namespace

StageOptions on_gpu(StageOptions options) {
  options.fetched.clear();
  options.has_sparse_gradients = false;
  return options;
}

std::map<std::string, size_t> references_among(const TensorMap& weights) {
  std::map<std::string, size_t> references;
  for (const auto& [name, value] : weights) {
    if (is_reference(value)) references[name] = 0;
  }
  return references;
}

Stage::Stage(Backend& backend, StageOptions options) : backend_(backend), options_(std::move(options)) {
  if (backend.memory() != nullptr) options_ = on_gpu(std::move(options_));
}

Tensor Stage::view(const Executable& executable, TensorId id, const MicroBatch& micro_batch) const {
  return Tensor::wrap(executable.graph().type(id), executable.address(id, micro_batch), backend_.memory());
}

int Stage::add_graph(Graph graph) {
  for (const TensorInfo& tensor : graph.tensors) {
    if (is_state(tensor.role))
      BATON_CHECK(expected_.emplace(tensor.name, tensor.type).first->second == tensor.type);
    if (tensor.role == Role::cache)
      BATON_CHECK(caches_.try_emplace(tensor.name, tensor.type, nullptr).first->second.type() == tensor.type);
  }
  bool has_gradients = false;
  for (const Output& output : graph.outputs) {
    if (!output.updates_state()) continue;
    const TensorType& type = graph.type(output.tensor);
    BATON_CHECK(expected_.emplace(output.name, type).first->second == type);
    updated_.insert(output.name);
    if (output.is_gradient()) trained_.insert(output.name);
    has_gradients |= output.is_gradient();
  }
  // Neither pass changes which task needs an input or gives an output.
  if (has_gradients && options_.has_sparse_gradients) graph = make_gradients_sparse(graph);
  if (has_gradients && options_.updates_per_layer) graph = finish_gradients_early(graph);
  ExecutableOptions options{.in_flight = options_.in_flight,
                            .hands_gradients_over = options_.updates_per_layer};
  for (const auto& entry : options_.fetched) options.fetched.insert(entry.first);
  graphs_.emplace_back(std::move(graph), backend_, options);
  bound_ = false;
  return static_cast<int>(graphs_.size() - 1);
}

size_t Stage::arena_bytes() const {
  size_t bytes = 0;
  for (const Executable& executable : graphs_) bytes = std::max(bytes, executable.arena_bytes());
  return bytes;
}

void Stage::allow_packed_weights(size_t bytes) {
  packing_limit_bytes_ = bytes;
  bound_ = false;
}

std::map<std::string, KernelWork> Stage::work(int graph) const {
  std::map<std::string, KernelWork> all = graphs_.at(graph).work();
  // The norms read the gradients. An update reads them too, and reads and writes all state.
  const auto weights = static_cast<double>(updated_bytes());
  all["norms"].bytes = weights;
  all["update"].bytes = (3 * weights) + (2 * static_cast<double>(optimizer_bytes()));
  return all;
}

size_t Stage::packed_bytes() const {
  size_t bytes = 0;
  for (const Executable& executable : graphs_)
    bytes = std::max(bytes, executable.packed_bytes(packing_limit_bytes_));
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

size_t Stage::largest_updated_bytes() const {
  size_t bytes = 0;
  for (const std::string& name : updated_) bytes = std::max(bytes, expected_.at(name).bytes());
  return bytes;
}

size_t Stage::planned_bytes() const {
  size_t bytes = arena_bytes() + optimizer_bytes();
  for (const auto& entry : caches_) bytes += entry.second.type().bytes();
  for (const auto& [name, type] : expected_) {
    const auto fetched = options_.fetched.find(name);
    bytes += fetched == options_.fetched.end() ? type.bytes() : fetched->second;
  }
  return bytes;
}

void Stage::restore(const std::string& name, Tensor value) {
  // The optimizer's counts stay on the host. bind() moves any other integers.
  if (value.dtype() == DType::f32 && !options_.fetched.contains(name))
    value = value.moved_to(backend_.memory());
  state_.insert_or_assign(name, std::move(value));
  bound_ = false;
}

void Stage::overwrite(const std::string& name, const Tensor& value) {
  const auto found = state_.find(name);
  if (found == state_.end() || found->second.type() != value.type()) return restore(name, value.clone());
  found->second.assign(value);
  packed_for_ = nullptr;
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
    if (!options_.fetched.contains(name)) found->second = found->second.moved_to(backend_.memory());
  }
  arena_.reserve(arena_bytes(), backend_.memory());
  TensorMap lasting = state_;
  for (auto& [name, cache] : caches_) {
    if (!cache.defined()) cache = Tensor::zeros(cache.type()).moved_to(backend_.memory());
    lasting[name] = cache;
  }
  for (Executable& executable : graphs_) executable.bind(arena_.data(), lasting);
  packed_.reserve(packed_bytes());
  packed_for_ = nullptr;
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
  Executable& executable = graphs_.at(call.graph);
  if (packed_for_ != &executable) executable.keep_packed_weights(packed_.data(), packing_limit_bytes_);
  packed_for_ = &executable;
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
  if (call.pass <= Pass::forward) applied_norms_.clear();
  const auto update = [&](const std::string& name) { update_in_backward(call, name); };
  executable.run(task, moment, options_.progress,
                 options_.updates_per_layer ? GradientTaker(std::cref(update)) : nullptr);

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
  // With other weights the tasks would give other results.
  if (std::ranges::any_of(applied_norms_, [](const auto& entry) { return std::isfinite(entry.second); }))
    return std::nullopt;
  Executable& executable = graphs_.at(tasks.at(0).first.graph);
  const Graph& step = executable.graph();
  NonFiniteTracer tracer(step);
  for (TensorId id = 0; id < std::ssize(step.tensors); ++id) {
    const TensorInfo& tensor = step.tensors[id];
    if (is_state(tensor.role)) tracer.see_given(id, kOncePerStep, state_.at(tensor.name));
    if (tensor.role == Role::constant) tracer.see_given(id, kOncePerStep, tensor.value);
  }
  std::optional<NonFinite> first;
  for (const auto& [call, inputs] : tasks) {
    const Moment moment = moment_of(call);
    const int micro_batch = call.micro_batch;
    const Task& task = place_inputs(call, moment, inputs);
    for (const TensorId id : task.inputs)
      tracer.see_given(id, micro_batch, view(executable, id, moment.micro_batch));
    executable.run_node_by_node(task, moment, options_.progress, [&](const Node& node) {
      for (const TensorId id : node.outputs)
        tracer.see_computed(id, micro_batch, view(executable, id, moment.micro_batch));
      if (options_.progress) options_.progress("searching");
    });
    for (const int index : task.outputs)
      keep_earlier(first, tracer.origin_of(step.outputs[index].tensor, micro_batch));
  }
  return first;
}

TensorMap Stage::changing_state() const {
  TensorMap tensors;
  for (const std::string& name : updated_) {
    tensors[name] = state_.at(name);
    for (const std::string& kept : options_.optimizers.of(name).state_names(name)) {
      if (const auto found = state_.find(kept); found != state_.end()) tensors[kept] = found->second;
    }
  }
  return tensors;
}

Tensor Stage::change_of(int graph, const std::string& name) const {
  const Executable& executable = graphs_.at(graph);
  Tensor values;
  Tensor rows;
  for (const Output& output : executable.graph().outputs) {
    if (output.updates_state() && output.name == name)
      (output.kind == OutputKind::rows ? rows : values) = view(executable, output.tensor);
  }
  return rows.defined() ? dense_gradient(expected_.at(name).shape, values, rows) : values;
}

TensorMap Stage::changes(int graph) const {
  const Executable& executable = graphs_.at(graph);
  TensorMap found;
  for (const Output& output : executable.graph().outputs) {
    const bool is_applied = options_.updates_per_layer && output.is_gradient();
    if (!output.updates_state() || is_applied) continue;
    // Only a sparse gradient has a second output to look for. It replaces the plain view of either.
    if (output.kind == OutputKind::rows) {
      found[output.name] = change_of(graph, output.name);
    } else {
      found.try_emplace(output.name, view(executable, output.tensor));
    }
  }
  return found;
}

Tensor Stage::readable(const Tensor& gradient) const {
  return backend_.memory() == nullptr ? gradient : gradient.moved_to(backend_.memory());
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
    gradients.push_back(readable(change));
  }
  const std::vector<Digest> digests = backend_.digests(gradients);
  SquaredNorms norms = applied_norms_;
  for (size_t i = 0; i < names.size(); ++i) {
    norms[names[i]] = digests[i].squared_norm;
    checksums_[names[i]] = digests[i].checksum;
  }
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

void Stage::apply(const std::string& name, const Tensor& gradient, const GroupUpdate& step,
                  std::vector<ParameterUpdate>& pending) {
  const Tensor& target = state_.at(name);
  const Optimizer& optimizer = options_.optimizers.of(name);
  const Names kept = optimizer.state_names(name);
  UpdateBuffers whole{.weights = floats_of(target)};
  for (size_t i = 0; i + 1 < kept.size(); ++i) whole.slots.at(i) = slot(kept[i], target.type());
  // Counted for each parameter, so that all state is keyed by a tensor's name and can move with it.
  Tensor& count = state_[kept.back()];
  if (!count.defined()) count = Tensor::integers({}, {0});
  const UpdateRule rule{optimizer, step.rate, step.gradient_scale, ++count.values<int64_t>()[0]};
  if (!is_reference(gradient)) {
    whole.gradient = floats_of(gradient);
    return pending.push_back({rule, whole});
  }
  // Each value is updated by itself, so a block at a time gives the same bits.
  size_t first = 0;
  for_each_block(gradient, [&](std::span<const std::byte> block) {
    const std::span values(reinterpret_cast<const float*>(block.data()), block.size() / sizeof(float));
    const auto part = [&](std::span<float> all) {
      return all.empty() ? all : all.subspan(first, values.size());
    };
    const ParameterUpdate update{rule,
                                 {part(whole.weights), values, {part(whole.slots[0]), part(whole.slots[1])}}};
    backend_.update({&update, 1});
    first += values.size();
  });
}

void Stage::update_in_backward(const TaskCall& call, const std::string& name) {
  const Tensor gradient = change_of(call.graph, name);
  const Digest digest = backend_.digests({gradient})[0];
  applied_norms_[name] = digest.squared_norm;
  checksums_[name] = digest.checksum;
  // The step's norm is not known yet, so each parameter has to decide for itself.
  std::vector<ParameterUpdate> pending;
  if (std::isfinite(applied_norms_[name]))
    apply(name, gradient, {.rate = call.rates.at(options_.optimizers.index_of(name))}, pending);
  backend_.update(pending);
  if (options_.progress) options_.progress("update");
}

void Stage::update(const TensorMap& changes, const std::vector<GroupUpdate>& updates) {
  std::vector<ParameterUpdate> pending;
  std::vector<Tensor> gradients;  // any copies must outlive the pass
  for (const auto& [name, change] : changes) {
    BATON_CHECK(change.type() == state_.at(name).type());
    if (trains(name)) {
      apply(name, gradients.emplace_back(readable(change)), updates.at(options_.optimizers.index_of(name)),
            pending);
    } else {
      state_.at(name).assign(change);
    }
  }
  backend_.update(pending);
}

}  // namespace baton
