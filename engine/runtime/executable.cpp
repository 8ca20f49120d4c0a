#include "baton/engine/runtime/executable.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/planner.h"

namespace baton {
namespace {

constexpr size_t kMostLabelledInputs = 6;

std::string label_of(const Node& node) {
  return node.attributes.text(kLabel, std::string(node.primitive->name));
}

}  // namespace

/// The tasks laid end to end. Each has one tick to take its inputs, one for each node, and one to give its
/// outputs.
struct Executable::Timeline {
  std::vector<Lifetime> tensors;
  std::vector<int> node_ticks;
  std::vector<size_t> task_at;  ///< by tick
  /// By tick: the first and last tick of its chain, whose nodes run at the same time.
  std::vector<std::pair<int, int>> together;

  bool spans_tasks(TensorId id) const { return task_at[tensors[id].first] != task_at[tensors[id].last]; }
};

Executable::Executable(Graph graph, Backend& backend, const ExecutableOptions& options)
    : backend_(backend),
      in_flight_(std::max(1, std::min(options.in_flight, graph.micro_batches()))),
      graph_(std::move(graph)),
      tasks_(graph_),
      kernels_(graph_.nodes.size()),
      steps_(graph_.nodes.size()),
      places_(graph_.tensors.size()) {
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    places_[id].owner = id;
    const TensorInfo& tensor = graph_.tensors[id];
    if (is_state(tensor.role) && options.fetched.contains(tensor.name)) fetched_[id] = {};
    if (tensor.role == Role::constant)
      places_[id].base = constants_.emplace_back(tensor.value.moved_to(backend.memory())).data();
  }
  for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
    const Node& node = graph_.nodes[index];
    Kernel& kernel = kernels_[index];
    placed_.push_back({.kernel = &kernel,
                       .arguments = std::vector<std::byte*>(node.inputs.size() + node.outputs.size()),
                       .input_count = node.inputs.size()});
    if (only_renames(graph_, node)) {
      places_[node.outputs[0]].owner = places_[node.inputs[0]].owner;
      continue;
    }
    if (!backend.supports(node.primitive->name)) {
      throw error(Code::unsupported, "back end '{}' lacks {}", backend.name(), node.primitive->name);
    }
    kernel = backend.prepare(request_of(graph_, node));
    if (kernel.pack_weights && !fetched_.contains(places_[node.inputs[kernel.packed_input]].owner))
      packed_.offer(graph_, index, kernel);
  }
  const TensorReaders readers(graph_, owners());
  chains_ = chain_nodes(graph_, tasks_, kernels_, readers);
  for (const Chain& chain : chains_ | std::views::join) {
    std::string& label = steps_[chain[0]].label;
    for (const int node : chain) label.append(label.empty() ? "" : "+").append(label_of(graph_.nodes[node]));
    const std::vector<TensorId>& inputs = graph_.nodes[chain[0]].inputs;
    for (const TensorId id : std::span(inputs).first(std::min(inputs.size(), kMostLabelledInputs)))
      label += " " + to_string(graph_.type(id).shape);
    steps_[chain[0]].fusion.kernel = FusedChain(chain, placed_, readers);
  }
  link_early_passes(owners());
  find_parts();
  if (options.keeps_ends_outside) find_outside_tensors();
  if (options.hands_gradients_over) find_hand_overs();
  Timeline timeline = trace();
  reuse_dying_inputs(timeline);
  list_companions();
  plan(std::move(timeline), options.in_flight);
}

std::map<std::string, KernelWork> Executable::work() const {
  std::map<std::string, KernelWork> all;
  const std::vector<TensorId> places = owners();
  for (const Chain& chain : chains_ | std::views::join) {
    const Node& head = graph_.nodes[chain[0]];
    KernelWork& work = all[steps_[chain[0]].label];
    if (head.primitive->cost != nullptr)
      work.operations += operation_count(graph_, head) * kernels_[chain[0]].operations_share;
    work.bytes += moved_bytes(graph_, chain, places) * graph_.repeats(head.lane);
  }
  return all;
}

bool Executable::in_arena(TensorId id) const {
  const Role role = graph_.tensors[id].role;
  return places_[id].owner == id && (role == Role::computed || role == Role::input) && !outside_.contains(id);
}

std::vector<TensorId> Executable::owners() const {
  std::vector<TensorId> all;
  for (const Place& place : places_) all.push_back(place.owner);
  return all;
}

void Executable::link_early_passes(const std::vector<TensorId>& owners) {
  // A fetched weight has an address only while its own chain runs.
  const auto is_fetched = [&](TensorId id) { return fetched_.contains(owners[id]); };
  for (const std::vector<Chain>& chains : chains_) {
    for (const auto& [head, reader] : find_early_passes(graph_, chains, kernels_, owners)) {
      if (std::ranges::any_of(graph_.nodes[reader].inputs, is_fetched)) continue;
      steps_[head].fusion.early_passes.push_back(reader);
      steps_[head].fusion.kernel.add_early_pass(placed_[reader]);
      steps_[reader].fusion.early_with = head;
    }
  }
}

void Executable::list_companions() {
  const std::vector<TensorId> all = owners();
  for (const Chain& chain : chains_ | std::views::join) {
    Fusion& fusion = steps_[chain[0]].fusion;
    fusion.companions = find_companions(graph_, chain, fusion.early_passes, all);
    fusion.companion_places.resize(fusion.companions.size());
  }
}

void Executable::find_parts() {
  for (size_t index = 0; index < chains_.size(); ++index) {
    // By tensor: how many of the task's chains it takes to write it.
    std::map<TensorId, size_t> chains_until;
    for (size_t chain = 0; chain < chains_[index].size(); ++chain) {
      for (const int node : chains_[index][chain]) {
        for (const TensorId id : graph_.nodes[node].outputs) chains_until[id] = chain + 1;
      }
    }
    const Task& task = tasks_.all()[index];
    std::vector<Part>& parts =
        parts_.emplace_back(task.parts(), Part{.recordings = std::vector<Recording>(in_flight_)});
    for (const int place : task.outputs) {
      const Output& output = graph_.outputs[place];
      if (output.kind != OutputKind::partial) continue;
      size_t& end = parts[task.part_of(output)].end;
      end = std::max(end, chains_until[owner_of(output.tensor)]);
    }
    parts.back().end = chains_[index].size();
    for (size_t part = 1; part < parts.size(); ++part) {
      parts[part].first = parts[part - 1].end;
      parts[part].end = std::max(parts[part].first, parts[part].end);
    }
  }
}

void Executable::find_outside_tensors() {
  BATON_CHECK(graph_.micro_batches() == 1);
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    if (graph_.tensors[id].role == Role::input) outside_.insert(id);
  }
  for (const Output& output : graph_.outputs) {
    if (in_arena(owner_of(output.tensor))) outside_.insert(owner_of(output.tensor));
  }
  // The update comes when the caller has its memory back. A gradient may be just an external error, renamed.
  for (const Output& output : graph_.outputs) {
    if (output.updates_state()) outside_.erase(owner_of(output.tensor));
  }
}

TensorId Executable::owner_of(TensorId id) const {
  while (places_[id].owner != id) id = places_[id].owner;
  return id;
}

// A gradient is handed over after the last chain that touches it or its parameter.
void Executable::find_hand_overs() {
  std::map<std::string, std::optional<int>> last_chains;
  std::multimap<TensorId, std::string> parameters;  // by the tensors that concern them
  std::set<std::string> given;                      // those whose gradients no chain here computes
  for (const Output& output : graph_.outputs) {
    if (!output.is_gradient()) continue;
    last_chains.try_emplace(output.name);
    parameters.emplace(owner_of(output.tensor), output.name);
    if (graph_.tensors[owner_of(output.tensor)].role != Role::computed) given.insert(output.name);
  }
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (is_state(tensor.role) && last_chains.contains(tensor.name)) parameters.emplace(id, tensor.name);
  }
  const auto note = [&](const std::vector<TensorId>& ids, const Chain& chain) {
    for (const TensorId id : ids) {
      const auto [first, last] = parameters.equal_range(owner_of(id));
      for (auto entry = first; entry != last; ++entry) last_chains[entry->second] = chain[0];
    }
  };
  for (const Chain& chain : chains_ | std::views::join) {
    for (const int node : chain) {
      note(graph_.nodes[node].inputs, chain);
      note(graph_.nodes[node].outputs, chain);
    }
  }
  for (const auto& [name, chain] : last_chains) {
    Names& names = chain && !given.contains(name) ? steps_[*chain].hand_overs : last_hand_overs_;
    names.push_back(name);
  }
}

Executable::Timeline Executable::trace() const {
  Timeline timeline{std::vector<Lifetime>(places_.size(), {0, std::numeric_limits<int>::max(), 0}),
                    std::vector<int>(graph_.nodes.size())};
  const auto touch = [&](const std::vector<TensorId>& ids, int tick) {
    for (const TensorId id : ids) {
      Lifetime& life = timeline.tensors[places_[id].owner];
      life = {graph_.type(id).bytes(), std::min(life.first, tick), tick};
    }
  };
  const auto add_ticks = [&](size_t task, size_t count) {
    const auto first = static_cast<int>(timeline.together.size());
    timeline.together.insert(timeline.together.end(), count, {first, first + static_cast<int>(count) - 1});
    timeline.task_at.insert(timeline.task_at.end(), count, task);
    return first;
  };
  std::map<std::string, std::vector<TensorId>> gradients;  // those that are not handed over yet
  for (const Output& output : graph_.outputs) {
    if (output.is_gradient()) gradients[output.name].push_back(output.tensor);
  }
  for (size_t index = 0; index < tasks_.all().size(); ++index) {
    const Task& task = tasks_.all()[index];
    touch(task.inputs, add_ticks(index, 1));
    for (const Chain& chain : chains_[index]) {
      int tick = add_ticks(index, chain.size());
      for (const int node : chain) {
        timeline.node_ticks[node] = tick;
        touch(graph_.nodes[node].inputs, tick);
        touch(graph_.nodes[node].outputs, tick++);
      }
      for (const std::string& name : steps_[chain[0]].hand_overs)
        touch(gradients.extract(name).mapped(), add_ticks(index, 1));
    }
    const int end = add_ticks(index, 1);
    for (const int place : task.outputs) {
      const Output& output = graph_.outputs[place];
      if (!output.is_gradient() || gradients.contains(output.name)) touch({output.tensor}, end);
    }
  }
  for (Lifetime& life : timeline.tensors) life.first = std::min(life.first, life.last);
  return timeline;
}

// An element-wise node writes over an input that nothing reads afterwards. That saves memory and cache
// misses.
void Executable::reuse_dying_inputs(Timeline& timeline) {
  for (const Chain& chain : chains_ | std::views::join) {
    const Node& head = graph_.nodes[chain[0]];
    for (const int index : chain) {
      const Node& node = graph_.nodes[index];
      const TensorId output = node.outputs[0];
      const auto found = std::ranges::find_if(node.inputs, [&](TensorId input) {
        const TensorId owner = owner_of(input);
        // The head may still be reading any part of its inputs.
        const bool is_read =
            index != chain[0] && owner != owner_of(head.outputs[0]) &&
            std::ranges::any_of(head.inputs, [&](TensorId id) { return owner_of(id) == owner; });
        return !is_read && in_arena(owner) && graph_.type(input) == graph_.type(output) &&
               graph_.tensors[owner].lane == node.lane &&
               timeline.tensors[owner].last == timeline.node_ticks[index];
      });
      if (!kernels_[index].in_place || found == node.inputs.end() || outside_.contains(output)) continue;
      timeline.tensors[owner_of(*found)].last = timeline.tensors[output].last;
      places_[output].owner = owner_of(*found);
    }
  }
  for (Place& place : places_) place.owner = owner_of(place.owner);
}

std::vector<std::pair<Executable::Fetch*, Lifetime>> Executable::list_fetches(const Timeline& timeline) {
  std::vector<std::pair<Fetch*, Lifetime>> all;
  const auto add = [&](std::vector<Fetch>& fetches, const std::vector<TensorId>& ids, int tick) {
    for (const TensorId id : ids) {
      const TensorId owner = places_[id].owner;
      if (fetched_.contains(owner) && std::ranges::count(fetches, owner, &Fetch::id) == 0)
        fetches.push_back({.id = owner});
    }
    for (Fetch& one : fetches) all.emplace_back(&one, Lifetime{graph_.type(one.id).bytes(), tick, tick});
  };
  output_fetches_.resize(tasks_.all().size());
  for (size_t task = 0; task < tasks_.all().size() && !fetched_.empty(); ++task) {
    for (const Chain& chain : chains_[task]) {
      std::vector<TensorId> inputs;
      for (const int node : chain) {
        for (size_t input = 0; input < graph_.nodes[node].inputs.size(); ++input) {
          if (kernels_[node].streamed_input != input) inputs.push_back(graph_.nodes[node].inputs[input]);
        }
      }
      add(steps_[chain[0]].fetches, inputs, timeline.node_ticks[chain[0]]);
    }
    std::vector<TensorId> outputs;
    for (const int output : tasks_.all()[task].outputs) outputs.push_back(graph_.outputs[output].tensor);
    const auto last_tick = std::ranges::upper_bound(timeline.task_at, task) - timeline.task_at.begin() - 1;
    add(output_fetches_[task], outputs, static_cast<int>(last_tick));
  }
  for (size_t index = 0; index < all.size(); ++index)
    all[index].first->next = all[(index + 1) % all.size()].first->id;
  return all;
}

void Executable::plan(Timeline timeline, int in_flight) {
  // The lanes' tasks repeat and interleave, so whatever must survive one of them must survive all.
  const auto tick_of_task = [&](size_t task) {
    return static_cast<int>(std::ranges::lower_bound(timeline.task_at, task) - timeline.task_at.begin());
  };
  const int loop_first = tick_of_task(1);
  const int loop_last = tick_of_task(tasks_.all().size() - 1) - 1;
  const ArenaRules rules = backend_.arena_rules();
  std::vector<Lifetime> blocks(places_.size());
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    if (!in_arena(id)) continue;
    Lifetime& block = blocks[id] = timeline.tensors[id];
    const int lane = graph_.tensors[id].lane;
    const bool meets_loop = block.first <= loop_last && block.last >= loop_first;
    const bool outlives = lane == kOncePerStep ? meets_loop : in_flight > 1 && timeline.spans_tasks(id);
    if (!outlives || graph_.micro_batches() == 1) continue;
    places_[id].copies = std::min(in_flight, graph_.repeats(lane));
    places_[id].stride = aligned(block.bytes, rules.alignment);
    block = {places_[id].stride * places_[id].copies, std::min(block.first, loop_first),
             std::max(block.last, loop_last)};
  }
  for (size_t node = 0; node < steps_.size(); ++node) {
    const int first = timeline.node_ticks[steps_[node].fusion.early_with.value_or(node)];
    blocks.push_back({kernels_[node].scratch_bytes, first, timeline.node_ticks[node]});
  }
  const size_t first_fetch = blocks.size();
  const std::vector<std::pair<Fetch*, Lifetime>> fetches = list_fetches(timeline);
  for (const auto& entry : fetches) blocks.push_back(entry.second);

  for (Lifetime& block : blocks) {
    // A kernel over more than this fills the largest device by itself.
    constexpr size_t kSmallBytes = 32 << 20;
    const int last = std::min(block.last + (block.bytes <= kSmallBytes ? rules.overlapping_kernels : 0),
                              static_cast<int>(timeline.together.size()) - 1);
    block = {aligned(block.bytes, rules.alignment), timeline.together[block.first].first,
             timeline.together[last].second};
  }
  live_bytes_ = peak_live_bytes(blocks);
  const MemoryPlan memory = plan_memory(blocks);
  for (size_t id = 0; id < places_.size(); ++id) places_[id].offset = memory.offsets[id];
  for (size_t node = 0; node < steps_.size(); ++node)
    steps_[node].scratch_offset = memory.offsets[places_.size() + node];
  for (size_t index = 0; index < fetches.size(); ++index)
    fetches[index].first->offset = memory.offsets[first_fetch + index];
  arena_bytes_ = memory.bytes;
}

void Executable::use_arena(std::byte* arena) {
  arena_ = arena;
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    if (in_arena(id)) places_[id].base = arena + places_[id].offset;
  }
}

void Executable::use_place(TensorId id, std::byte* address) {
  const TensorId owner = places_[id].owner;
  if (in_arena(owner) || outside_.contains(owner)) places_[owner].base = address;
}

void Executable::bind(std::byte* arena, const TensorMap& state) {
  use_arena(arena);
  forget_recordings();
  for (TensorId id = 0; id < std::ssize(places_); ++id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (const auto found = fetched_.find(id); found != fetched_.end()) {
      found->second = state.at(tensor.name);
      stored_[id] = stored_form(found->second);
    } else if (is_state(tensor.role) || tensor.role == Role::cache) {
      use_state(id, state.at(tensor.name).data());
    }
  }
}

std::byte* Executable::address(TensorId id, const MicroBatch& micro_batch) const {
  const Place& place = places_[places_[id].owner];
  return place.base + (place.stride * (micro_batch.turn % place.copies));
}

void Executable::fetch(const std::vector<Fetch>& fetches) {
  for (const Fetch& one : fetches) {
    const Tensor& values = fetched_.at(one.id);
    places_[one.id].base = arena_ + one.offset;
    values.read(0, {arena_ + one.offset, values.type().bytes()});
    // The disk works on the next one while the kernel runs.
    read_ahead(fetched_.at(one.next));
  }
}

void Executable::set_arguments(int node, const MicroBatch& micro_batch) {
  placed_[node].scratch = arena_ + steps_[node].scratch_offset;
  auto argument = placed_[node].arguments.begin();
  for (const TensorId id : graph_.nodes[node].inputs) *argument++ = address(id, micro_batch);
  for (const TensorId id : graph_.nodes[node].outputs) *argument++ = address(id, micro_batch);
}

void Executable::run(const Chain& chain, Fusion& fusion, const Moment& moment,
                     const KernelListener& progress) {
  fetch(steps_[chain[0]].fetches);
  for (const int index : chain) set_arguments(index, moment.micro_batch);
  for (const int index : fusion.early_passes) set_arguments(index, moment.micro_batch);
  std::ranges::transform(fusion.companions, fusion.companion_places.begin(), [&](TensorId id) {
    return reinterpret_cast<const float*>(address(id, moment.micro_batch));
  });
  KernelCall call = placed_[chain[0]].call(moment);
  call.companions = fusion.companion_places;
  call.had_early_pass = fusion.early_with.has_value();
  const auto report = [&] { progress(steps_[chain[0]].label); };
  const std::function<void()> still_working = std::cref(report);
  if (progress) call.still_working = &still_working;
  call.packed_weights = packed_.for_call(chain[0], kernels_[chain[0]], call);
  if (const std::optional<size_t> input = kernels_[chain[0]].streamed_input) {
    const auto found = stored_.find(places_[graph_.nodes[chain[0]].inputs[*input]].owner);
    if (found != stored_.end()) call.streamed = {&found->second};
  }
  fusion.kernel.run(call);
}

void Executable::forget_recordings() {
  for (Part& part : parts_ | std::views::join) std::ranges::fill(part.recordings, Recording{});
}

void Executable::run_within_kernel(const Moment& moment) {
  for (const Chain& chain : chains_ | std::views::join) run(chain, steps_[chain[0]].fusion, moment);
}

void Executable::run_node_by_node(const Task& task, const Moment& moment, const KernelListener& progress,
                                  const std::function<void(const Node&)>& after_node) {
  for (const int node : chains_[&task - tasks_.all().data()] | std::views::join) {
    Recording unused;
    Fusion fusion{.kernel = FusedChain(placed_[node])};
    backend_.run(moment, unused, [&] { run(Chain{node}, fusion, moment, progress); });
    after_node(graph_.nodes[node]);
  }
}

void Executable::run(const Task& task, const Moment& moment, const KernelListener& progress,
                     const GradientTaker& take, int part) {
  const size_t index = &task - tasks_.all().data();
  Part& own = parts_[index].at(part);
  const std::span chains = std::span(chains_[index]).subspan(own.first, own.end - own.first);
  const auto kernels = [&] {
    for (const Chain& chain : chains) {
      run(chain, steps_[chain[0]].fusion, moment, progress);
      if (progress) progress(steps_[chain[0]].label);
      for (const std::string& name : steps_[chain[0]].hand_overs) take(name);
    }
  };
  Recording& recording = own.recordings[moment.micro_batch.turn % in_flight_];
  // A replay would leave out what the host does between the kernels.
  const auto hands_over = [&](const Chain& chain) { return !steps_[chain[0]].hand_overs.empty(); };
  if (take && std::ranges::any_of(chains, hands_over)) recording = {};
  if (!chains.empty()) backend_.run(moment, recording, std::cref(kernels));
  if (part + 1 < task.parts()) return;
  fetch(output_fetches_[index]);
  if (&task != &tasks_.all().back()) return;
  for (const std::string& name : last_hand_overs_) take(name);
}

}  // namespace baton
