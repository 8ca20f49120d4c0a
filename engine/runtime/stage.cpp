#include "baton/engine/runtime/stage.h"

#include <algorithm>
#include <set>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/packing.h"
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/graph/stored_types.h"
#include "baton/engine/optim/sparse_gradients.h"

namespace baton {

StageOptions on_gpu(StageOptions options, std::map<std::string, DType> stored_types) {
  options.stored_types.merge(stored_types);
  options.fetched.clear();
  options.has_sparse_gradients = false;
  options.avoids_copies = false;
  return options;
}

std::map<std::string, size_t> references_among(const TensorMap& weights) {
  std::map<std::string, size_t> references;
  for (const auto& [name, value] : weights) {
    if (is_reference(value)) references[name] = 0;
  }
  return references;
}

Stage::Stage(Backend& backend, StageOptions options)
    : backend_(backend), options_(std::move(options)), updater_(backend, options_.optimizers) {
  if (backend.memory() != nullptr) options_ = on_gpu(std::move(options_));
}

Tensor Stage::view(const Executable& executable, TensorId id, const MicroBatch& micro_batch) const {
  return Tensor::wrap(executable.graph().type(id), executable.address(id, micro_batch), backend_.memory());
}

int Stage::add_graph(Graph graph) {
  if (!options_.stored_types.empty()) graph = read_stored_types(graph, options_.stored_types);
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
    if (output.is_gradient()) updater_.add_parameter(output.name);
    has_gradients |= output.is_gradient();
  }
  // Neither pass changes which task needs an input or gives an output.
  if (has_gradients && options_.has_sparse_gradients) graph = make_gradients_sparse(graph);
  if (has_gradients && options_.updates_per_layer) graph = finish_gradients_early(graph);
  ExecutableOptions options{.in_flight = options_.in_flight,
                            .hands_gradients_over = options_.updates_per_layer,
                            .keeps_ends_outside = options_.avoids_copies};
  for (const auto& entry : options_.fetched) options.fetched.insert(entry.first);
  if (backend_.memory() != nullptr) written_.push_back(graph);
  const auto still_working = [this] {
    if (options_.progress) options_.progress("compiling");
  };
  graphs_.emplace_back(backend_.lower(std::move(graph), still_working), backend_, options);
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
  for (const std::string& name : updater_.trained())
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
  for (auto& [name, cache] : caches_) {
    if (!cache.defined()) cache = Tensor::zeros(cache.type()).moved_to(backend_.memory());
  }
  const TensorMap lasting = lasting_tensors();
  for (Executable& executable : graphs_) executable.bind(arena_.data(), lasting);
  packed_.reserve(packed_bytes());
  packed_for_ = nullptr;
  updater_.forget_lists();
  bound_ = true;
}

TensorMap Stage::lasting_tensors() const {
  TensorMap lasting = state_;
  for (const auto& [name, cache] : caches_) lasting[name] = cache;
  return lasting;
}

Moment Stage::moment_of(const TaskCall& call) const {
  Moment moment{options_.seed, call.step, {}, options_.secret};
  if (call.micro_batch >= 0)
    moment.micro_batch = locate_micro_batch(graph(call.graph).lanes, call.micro_batch);
  moment.micro_batch.first_sample += call.first_sample;
  if (call.turn) {
    // A replica sums each of its portions as if that were the lane's first.
    moment.micro_batch.index_in_lane = call.turn->in_portion;
    moment.micro_batch.turn = call.turn->in_lane;
  }
  return moment;
}

const Task& Stage::place_inputs(Executable& executable, const TaskCall& call, const Moment& moment,
                                const TensorMap& inputs) {
  if (!bound_) bind();
  if (packed_for_ != &executable) executable.keep_packed_weights(packed_.data(), packing_limit_bytes_);
  packed_for_ = &executable;
  const Task& task = executable.tasks().at(call.pass, moment.micro_batch.lane);
  if (call.part > 0) return task;
  for (const TensorId id : task.inputs) {
    const TensorInfo& wanted = executable.graph().tensors[id];
    const auto found = inputs.find(wanted.name);
    if (found == inputs.end()) throw error(Code::data, "input '{}' is missing", wanted.name);
    if (packing_of(found->second, wanted.type).is_lossless() && found->second.type() != wanted.type) {
      throw error(Code::shape, "input '{}' must be {}, but is {}", wanted.name, to_string(wanted.type),
                  to_string(found->second.type()));
    }
    if (executable.outside().contains(id)) {
      BATON_CHECK(found->second.type() == wanted.type && found->second.memory() == nullptr);
      executable.use_place(id, found->second.data());
    } else {
      backend_.unpack(found->second, view(executable, id, moment.micro_batch));
    }
  }
  return task;
}

void Stage::make_results(Executable& executable) {
  results_.clear();
  for (const TensorId id : executable.outside()) {
    const TensorInfo& tensor = executable.graph().tensors[id];
    if (tensor.role != Role::computed) continue;
    results_[id] = {Tensor(tensor.type), false};
    executable.use_place(id, results_[id].first.data());
  }
}

// Two results may be one tensor. Only the first gets its memory.
Produced Stage::hand_out(const Executable& executable, const Output& output, const MicroBatch& micro_batch) {
  const Tensor value = view(executable, output.tensor, micro_batch);
  const auto found = results_.find(executable.owner_of(output.tensor));
  if (found == results_.end()) return {output, value};
  auto& [own, is_handed_out] = found->second;
  if (is_handed_out) return {output, value};
  is_handed_out = true;
  return {.output = output, .value = own.reinterpreted(value.type()), .is_borrowed = false};
}

std::vector<Produced> Stage::run(const TaskCall& call, const TensorMap& inputs) {
  Executable& executable = graphs_.at(call.graph);
  const Moment moment = moment_of(call);
  const Task& task = place_inputs(executable, call, moment, inputs);
  if (call.pass == Pass::prepare) make_results(executable);
  if (call.is_profiled) executable.forget_recordings();
  if (options_.progress) options_.progress(kCoding);
  if (call.pass <= Pass::forward) updater_.begin_step();
  const auto update = [&](const std::string& name) {
    updater_.update_one(state_, name, change_of(call.graph, name), call.rates);
    if (options_.progress) options_.progress("update");
  };
  executable.run(task, moment, options_.progress,
                 options_.updates_per_layer ? GradientTaker(std::cref(update)) : nullptr, call.part);

  std::vector<Produced> produced;
  for (const int index : task.outputs) {
    const Output& output = executable.graph().outputs[index];
    if (output.updates_state() || task.part_of(output) != call.part) continue;
    produced.push_back(hand_out(executable, output, moment.micro_batch));
  }
  return produced;
}

bool Stage::is_last_task(const TaskCall& call) const {
  const Executable& executable = graphs_.at(call.graph);
  const Graph& step = executable.graph();
  const bool is_last = call.turn ? call.turn->is_last : call.micro_batch + 1 == step.micro_batches();
  if (is_per_micro_batch(call.pass) && !is_last) return false;
  for (const Pass later : {Pass::forward, Pass::backward, Pass::deferred, Pass::finish}) {
    const int lane = is_per_micro_batch(later) ? static_cast<int>(step.lanes.size()) - 1 : kOncePerStep;
    const Task& task = executable.tasks().at(later, lane);
    if (later > call.pass && !task.empty()) return false;
  }
  return true;
}

std::optional<NonFinite> Stage::find_non_finite(const std::vector<std::pair<TaskCall, TensorMap>>& tasks) {
  // With other weights the tasks would give other results.
  if (updater_.has_updated()) return std::nullopt;
  const int index = tasks.at(0).first.graph;
  if (backend_.memory() == nullptr) return search(graphs_.at(index), tasks);
  // A generated kernel is several nodes in one, so the search takes plain kernels, in an arena of its own.
  Executable plain(written_.at(index), backend_, {.in_flight = options_.in_flight});
  if (static_cast<int64_t>(plain.arena_bytes()) > backend_.memory()->free_bytes()) return std::nullopt;
  Arena arena;
  arena.reserve(plain.arena_bytes(), backend_.memory());
  plain.bind(arena.data(), lasting_tensors());
  std::optional<NonFinite> found = search(plain, tasks);
  packed_for_ = nullptr;
  return found;
}

std::optional<NonFinite> Stage::search(Executable& executable,
                                       const std::vector<std::pair<TaskCall, TensorMap>>& tasks) {
  const Graph& step = executable.graph();
  NonFiniteTracer tracer(step);
  for (TensorId id = 0; id < std::ssize(step.tensors); ++id) {
    const TensorInfo& tensor = step.tensors[id];
    if (is_state(tensor.role)) tracer.see_given(id, kOncePerStep, state_.at(tensor.name));
    if (tensor.role == Role::constant) tracer.see_given(id, kOncePerStep, tensor.value);
  }
  std::optional<NonFinite> first;
  for (const auto& [call, inputs] : tasks) {
    // The search takes all parts of a task at once.
    if (call.part > 0) continue;
    const Moment moment = moment_of(call);
    const int micro_batch = call.micro_batch;
    const Task& task = place_inputs(executable, call, moment, inputs);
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

TensorMap Stage::gradients(int graph) const {
  TensorMap found = changes(graph);
  std::erase_if(found, [&](const auto& entry) { return !trains(entry.first); });
  return found;
}

SquaredNorms Stage::decide_update(int graph, const std::vector<double>& rates, double clip_norm) {
  if (!updater_.has_listed(graph)) updater_.list_changes(graph, state_, changes(graph));
  return updater_.decide_update(graph, state_, rates, clip_norm);
}

}  // namespace baton
