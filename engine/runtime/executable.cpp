#include "baton/engine/runtime/executable.h"

#include <algorithm>
#include <limits>

#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/planner.h"

namespace baton {

/// The tasks laid end to end. Each has one tick to take its inputs, one for each node, and one to give its
/// outputs.
struct Executable::Timeline {
  std::vector<Lifetime> tensors;
  std::vector<int> node_ticks;
  std::vector<size_t> task_at;  ///< by tick

  bool spans_tasks(TensorId id) const { return task_at[tensors[id].first] != task_at[tensors[id].last]; }
};

Executable::Executable(Graph graph, Backend& backend, int in_flight)
    : graph_(std::move(graph)), tasks_(graph_), places_(graph_.tensors.size()) {
  for (size_t id = 0; id < places_.size(); ++id) places_[id].owner = static_cast<TensorId>(id);
  for (const Node& node : graph_.nodes) {
    Step& step = steps_.emplace_back();
    if (only_renames(graph_, node)) {
      places_[node.outputs[0]].owner = places_[node.inputs[0]].owner;
      continue;
    }
    if (!backend.supports(node.primitive->name)) {
      throw error(Code::unsupported, "back end '{}' lacks {}", backend.name(), node.primitive->name);
    }
    step.kernel = backend.prepare(
        {node.primitive->name, node.attributes, graph_.types(node.inputs), graph_.types(node.outputs)});
    step.label = node.primitive->name;
    for (const TensorId id : node.inputs) step.label += " " + to_string(graph_.type(id).shape);
    arguments_.resize(std::max(arguments_.size(), node.inputs.size() + node.outputs.size()));
  }
  Timeline timeline = trace();
  reuse_dying_inputs(timeline);
  plan(std::move(timeline), in_flight);
}

bool Executable::in_arena(TensorId id) const {
  const Role role = graph_.tensors[id].role;
  return places_[id].owner == id && (role == Role::computed || role == Role::input);
}

Executable::Timeline Executable::trace() const {
  Timeline timeline{std::vector<Lifetime>(places_.size(), {0, std::numeric_limits<int>::max(), 0}),
                    std::vector<int>(graph_.nodes.size())};
  const auto touch = [&](TensorId id) {
    const int now = static_cast<int>(timeline.task_at.size()) - 1;
    Lifetime& life = timeline.tensors[places_[id].owner];
    life = {graph_.type(id).bytes(), std::min(life.first, now), now};
  };
  for (size_t index = 0; index < tasks_.all().size(); ++index) {
    const Task& task = tasks_.all()[index];
    timeline.task_at.push_back(index);
    std::ranges::for_each(task.inputs, touch);
    for (const int node : task.nodes) {
      timeline.node_ticks[node] = static_cast<int>(timeline.task_at.size());
      timeline.task_at.push_back(index);
      std::ranges::for_each(graph_.nodes[node].inputs, touch);
      std::ranges::for_each(graph_.nodes[node].outputs, touch);
    }
    timeline.task_at.push_back(index);
    for (const int output : task.outputs) touch(graph_.outputs[output].tensor);
  }
  for (Lifetime& life : timeline.tensors) life.first = std::min(life.first, life.last);
  return timeline;
}

// An element-wise node writes over an input that nothing reads afterwards. That saves memory and cache
// misses.
void Executable::reuse_dying_inputs(Timeline& timeline) {
  const auto owner_of = [&](TensorId id) {
    while (places_[id].owner != id) id = places_[id].owner;
    return id;
  };
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    if (!steps_[index].kernel.in_place) continue;
    const TensorId output = node.outputs[0];
    for (const TensorId input : node.inputs) {
      const TensorId owner = owner_of(input);
      if (!in_arena(owner) || graph_.type(input) != graph_.type(output) ||
          graph_.tensors[owner].lane != node.lane ||
          timeline.tensors[owner].last != timeline.node_ticks[index]) {
        continue;
      }
      timeline.tensors[owner].last = timeline.tensors[output].last;
      places_[output].owner = owner;
      break;
    }
  }
  for (Place& place : places_) place.owner = owner_of(place.owner);
}

void Executable::plan(Timeline timeline, int in_flight) {
  // The lanes' tasks repeat and interleave, so whatever must survive one of them must survive all.
  const auto tick_of_task = [&](size_t task) {
    return static_cast<int>(std::ranges::lower_bound(timeline.task_at, task) - timeline.task_at.begin());
  };
  const int loop_first = tick_of_task(1);
  const int loop_last = tick_of_task(tasks_.all().size() - 1) - 1;
  std::vector<Lifetime> blocks(places_.size());
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    if (!in_arena(id)) continue;
    Lifetime& block = blocks[id] = timeline.tensors[id];
    const int lane = graph_.tensors[id].lane;
    const bool meets_loop = block.first <= loop_last && block.last >= loop_first;
    const bool outlives = lane == kOncePerStep ? meets_loop : in_flight > 1 && timeline.spans_tasks(id);
    if (!outlives || graph_.micro_batches() == 1) continue;
    places_[id].copies = std::min(in_flight, graph_.repeats(lane));
    places_[id].stride = aligned(block.bytes);
    block = {places_[id].stride * places_[id].copies, std::min(block.first, loop_first),
             std::max(block.last, loop_last)};
  }
  for (size_t node = 0; node < steps_.size(); ++node) {
    blocks.push_back(
        {steps_[node].kernel.scratch_bytes, timeline.node_ticks[node], timeline.node_ticks[node]});
  }

  const MemoryPlan memory = plan_memory(blocks);
  for (size_t id = 0; id < places_.size(); ++id) places_[id].offset = memory.offsets[id];
  for (size_t node = 0; node < steps_.size(); ++node)
    steps_[node].scratch_offset = memory.offsets[places_.size() + node];
  arena_bytes_ = memory.bytes;
}

void Executable::bind(std::byte* arena, const TensorMap& state) {
  arena_ = arena;
  for (size_t id = 0; id < places_.size(); ++id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (is_state(tensor.role)) {
      places_[id].base = state.at(tensor.name).data();
    } else {
      places_[id].base = tensor.role == Role::constant ? tensor.value.data() : arena + places_[id].offset;
    }
  }
}

std::byte* Executable::address(TensorId id, const MicroBatch& micro_batch) const {
  const Place& place = places_[places_[id].owner];
  return place.base + (place.stride * (micro_batch.index_in_lane % place.copies));
}

void Executable::run(const Task& task, const Moment& moment, const Progress& progress) {
  for (const int index : task.nodes) {
    const Step& step = steps_[index];
    if (!step.kernel.run) continue;
    const Node& node = graph_.nodes[index];
    size_t count = 0;
    for (const TensorId id : node.inputs) arguments_[count++] = address(id, moment.micro_batch);
    for (const TensorId id : node.outputs) arguments_[count++] = address(id, moment.micro_batch);
    const std::span<std::byte* const> all(arguments_.data(), count);
    step.kernel.run(
        {all.first(node.inputs.size()), all.last(node.outputs.size()), arena_ + step.scratch_offset, moment});
    if (progress) progress(step.label);
  }
}

}  // namespace baton
