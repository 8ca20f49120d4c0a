#include "baton/orchestrator/planner/segment_account.h"

#include <algorithm>
#include "baton/engine/formats/sample_changes.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/shared_sums.h"

namespace baton {
namespace {

std::vector<StateTensor> changing_state(const Phase& phase, const Deployment& deployment) {
  std::vector<StateTensor> state;
  for (const StageProgram& stage : deployment.stages) {
    for (const Output& output : stage.graphs[0].outputs) {
      if (!output.updates_state()) continue;
      const TensorType& type = stage.graphs[0].type(output.tensor);
      const bool is_trained = output.kind == OutputKind::gradient;
      state.push_back({output.name, type, stage.index, true, is_trained});
      if (!is_trained) continue;
      // The last is the number of its updates.
      const Names slots = phase.training.optimizers.of(output.name).state_names(output.name);
      for (const std::string& slot : slots)
        state.push_back({slot, slot == slots.back() ? TensorType{DType::i64, {}} : type, stage.index});
    }
  }
  return state;
}

}  // namespace

SegmentAccount::SegmentAccount(const RunSchedule& schedule, const Segment& segment,
                               const Deployment& deployment, Account& account)
    : schedule_(schedule),
      experiment_(schedule.experiment()),
      segment_(segment),
      deployment_(deployment),
      account_(account),
      state_(changing_state(*segment.phase, deployment)),
      counted_(counted_results(*segment.phase)) {}

const std::string& SegmentAccount::device_of(int stage, int client) const {
  const PlacedStage& placed = deployment_.placement[stage];
  return placed.on_clients ? experiment_.clients->usual_seat(client) : placed.device;
}

Names SegmentAccount::devices_of(int stage, int client) const {
  const PlacedStage& placed = deployment_.placement[stage];
  return placed.on_clients ? Names{device_of(stage, client)} : placed.devices();
}

Volume& SegmentAccount::add(const Passage& passage, const TensorType& type, double times,
                            const Packing& packing) {
  Volume& volume = account_.passages[passage];
  volume.tensors += times;
  volume.bytes += times * packing.bytes_of(type);
  volume.is_bound |= packing.kind == Packing::Kind::threshold;
  // Shorter batches add nothing new, but another tensor at the same cut does.
  const std::string name = to_string(type);
  const std::string of_sample = name.substr(std::min(name.find(','), name.size() - 1));
  if (volume.type.find(of_sample) == std::string::npos ||
      volume.type.find(to_string(type.dtype)) == std::string::npos)
    volume.type +=
        (volume.type.empty() ? "" : "; ") + name + (packing.is_lossless() ? "" : " as " + packing.name());
  return volume;
}

Volume& SegmentAccount::add_state(const std::string& from, const std::string& to, Occasion occasion,
                                  const StateTensor& tensor, double times) {
  return add({from, to, occasion, cargo_of(experiment_, tensor.name)}, tensor.type, times);
}

void SegmentAccount::add_loading(const Replication& replication, Holdings& holdings) {
  Holdings next;
  for (const StageProgram& stage : deployment_.stages) {
    const PlacedStage& placed = deployment_.placement[stage.index];
    std::set<std::string> names;
    for (const Graph& graph : stage.graphs) names.merge(state_names(graph));
    const std::map<std::string, TensorType> frozen = stage.stored_frozen_types();
    for (const std::string& device : placed.on_clients ? experiment_.clients->seats : placed.devices()) {
      for (const std::string& name : names) {
        const ModelWeight& weight = segment_.phase->objective.model.weights.at(name);
        const bool stays =
            weight.role == Role::frozen || placed.keeps_weights || replication.keepers.contains(device);
        if (stays) next[device].insert(name);
        if (const auto holder = replication.holders.find(device);
            holder != replication.holders.end() && weight.role != Role::frozen && device == placed.device)
          next[holder->second].insert(name);
        if (holdings[device].insert(name).second)
          add_state(kOrchestratorLabel, device, Occasion::loading,
                    {name, frozen.contains(name) ? frozen.at(name) : weight.value.type()}, 1);
      }
    }
  }
  holdings = std::move(next);
}

/// Who gives a stage this input: an owner, the orchestrator, or nobody, since another stage sends it.
std::string SegmentAccount::giver_of(const std::string& input, int client) const {
  const Objective& objective = segment_.phase->objective;
  const Field* field = objective.data.find(input);
  for (const Loss& loss : objective.losses) {
    // The owner of the labels counts them.
    if (input == scale_input(loss) && !loss.item_field.empty()) field = objective.data.find(loss.item_field);
  }
  if (input == kLotInput) field = objective.data.fields.data();
  if (field == nullptr && CutName::parse(input)) return "";
  if (field == nullptr || field->owner.empty()) return kOrchestratorLabel;
  return client < 0 ? field->owner : experiment_.clients->usual_seat(client);
}

// A deal follows the speeds that the run measures. So any replica may get any micro-batch, and what crosses
// for those is a bound.
void SegmentAccount::add_batches(int index, Occasion occasion, int client, double times) {
  for (const StageProgram& stage : deployment_.stages) {
    const Graph& graph = stage.graphs.at(index);
    const Names devices = devices_of(stage.index, client);
    std::set<std::pair<int, std::string>> given;
    for (const TensorInfo& tensor : graph.tensors) {
      if (tensor.role != Role::input || !given.emplace(tensor.lane, tensor.name).second) continue;
      const std::string giver = giver_of(tensor.name, client);
      for (const std::string& device : devices) {
        if (giver.empty() || giver == device) continue;
        add({giver, device, occasion, cargo_of(experiment_, tensor.name)}, tensor.type,
            times * graph.repeats(tensor.lane))
            .is_bound |= devices.size() > 1;
      }
    }
    add_outputs(stage, index, occasion, client, times);
    add_sums(stage, index, occasion, times);
  }
}

void SegmentAccount::add_outputs(const StageProgram& stage, int index, Occasion occasion, int client,
                                 double times) {
  const Graph& graph = stage.graphs[index];
  const Names devices = devices_of(stage.index, client);
  for (const Output& output : graph.outputs) {
    if (output.kind != OutputKind::send && output.kind != OutputKind::result) continue;
    // add_counts() has these.
    if (counted_.contains(output.name)) continue;
    const TensorInfo& tensor = graph.tensors[output.tensor];
    const bool is_once = tensor.lane == kOncePerStep;
    const Names receivers =
        output.kind == OutputKind::send ? devices_of(output.stage, client) : Names{kOrchestratorLabel};
    const Cargo cargo = cargo_of(experiment_, output.name);
    const Packing packing = receivers == devices ? Packing{} : experiment_.codecs.packing_for(output.name);
    const bool is_change = experiment_.codecs.sends_changes && occasion == Occasion::training &&
                           cargo.kind == "activation" && packing.applies_to(tensor.type);
    const double count = times * graph.repeats(tensor.lane);
    for (const std::string& from : std::span(devices).first(is_once ? 1 : devices.size())) {
      for (const std::string& to : receivers) {
        if (to == from) continue;
        Volume& volume = add({from, to, occasion, cargo}, tensor.type, count, packing);
        volume.is_bound |= !is_once && devices.size() * receivers.size() > 1;
        if (is_change)
          volume.bytes +=
              count * static_cast<double>(SampleChanges::added_bytes(graph.lanes[tensor.lane].samples));
      }
    }
  }
}

void SegmentAccount::add_sums(const StageProgram& stage, int index, Occasion occasion, double times) {
  const Names& devices = deployment_.replicas[stage.index].devices;
  const Graph& graph = stage.graphs[index];
  const auto count = static_cast<int>(devices.size());
  const bool has_lot = std::ranges::count(graph.tensors, kLotInput, &TensorInfo::name) > 0;
  for (const std::string& from : devices) {
    for (const std::string& to : devices) {
      if (has_lot && to != from)
        add({from, to, occasion, cargo_of(experiment_, kLotInput)}, {DType::f32, {LotLayout::kKeyWords}},
            times)
            .is_bound = true;
    }
  }
  for (const SumLayout& layout : SumLayout::all_of(graph, count)) {
    const double most_portions = graph.repeats(layout.lane());
    for (int adder = 0; adder < count; ++adder) {
      for (const std::string& other : devices) {
        if (other == devices[adder] || layout.slicing().size(adder) == 0) continue;
        const TensorType slice = layout.slicing().type(adder);
        add({other, devices[adder], occasion, cargo_of(experiment_, partial_slice_name(0, 0))}, slice,
            times * most_portions)
            .is_bound = true;
        add({devices[adder], other, occasion, cargo_of(experiment_, total_slice_name(0, adder))}, slice,
            times);
      }
    }
  }
}

void SegmentAccount::add_counts(int client, double evaluations) {
  for (const StageProgram& stage : deployment_.stages) {
    const Names devices = devices_of(stage.index, client);
    for (const auto& [name, counts] : counted_) {
      const auto gives_it = [&, own = name](const Graph& graph) {
        return std::ranges::count(graph.outputs, own, &Output::name) > 0;
      };
      if (evaluations == 0 || std::ranges::none_of(stage.graphs, gives_it)) continue;
      for (const std::string& device : devices)
        add({device, kOrchestratorLabel, Occasion::evaluation, cargo_of(experiment_, name)}, counts.type(),
            evaluations)
            .is_bound |= devices.size() > 1;
    }
  }
}

void SegmentAccount::add_snapshots(const Replication& replication, double times, bool may_be_more) {
  for (StateTensor tensor : state_) {
    const PlacedStage& placed = deployment_.placement[tensor.stage];
    if (placed.on_clients) continue;
    if (placed.keeps_weights) tensor = {StateKey{tensor.name, StateKey::Kind::kept}.text(), {DType::i64, {}}};
    std::vector<std::pair<std::string, Occasion>> receivers = {{kOrchestratorLabel, Occasion::checkpoint}};
    if (const auto holder = replication.holders.find(placed.device); holder != replication.holders.end())
      receivers.emplace_back(holder->second, Occasion::replica);
    for (const auto& [to, occasion] : receivers) {
      Volume& volume = add_state(placed.device, to, occasion, tensor, times);
      if (may_be_more)
        volume.bytes_by_checkpoint +=
            static_cast<double>(tensor.type.bytes()) / static_cast<double>(experiment_.phases.size());
    }
  }
}

void SegmentAccount::add_filling() {
  std::map<int, double> batches;
  for (int64_t block = 0; block < segment_.end; ++block)
    ++batches[RunSchedule::fill_item(segment_, block).work().graph];
  for (const auto& [graph, times] : batches) add_batches(graph, Occasion::caching, -1, times);
}

// An answer may end early, so these are bounds.
void SegmentAccount::add_writing() {
  const Phase& phase = *segment_.phase;
  const auto add_drafts = [&](const AnswerWriter& writer, int64_t drafts) {
    const int first = segment_.writing_graphs.at(writer.part.name);
    if (const int64_t calls = drafts * writer.reading_calls(writer.positions); calls > 0)
      add_batches(first, Occasion::writing, -1, static_cast<double>(calls));
    if (drafts > 0)
      add_batches(first + 1, Occasion::writing, -1, static_cast<double>(drafts * writer.most_tokens));
  };
  if (phase.student_writer && !segment_.fills_cache)
    add_drafts(*phase.student_writer,
               static_cast<int64_t>(static_cast<double>(phase.training.steps) * phase.on_policy_share));
  for (const Source source : kSources) {
    const bool is_cached = source == kTraining && schedule_.filling(phase) != nullptr;
    if (!phase.teacher_writer || is_cached != segment_.fills_cache) continue;
    add_drafts(*phase.teacher_writer,
               std::min<int64_t>(std::ranges::count(experiment_.data(source).lacks_answer, true),
                                 schedule_.batching(phase, source).steps_per_epoch()));
  }
  for (auto& [passage, volume] : account_.passages) volume.is_bound |= passage.occasion == Occasion::writing;
}

void SegmentAccount::add_pipeline(const Replication& replication) {
  const int64_t end = std::min(segment_.end, segment_.first + kMostCountedItems);
  const double scale =
      static_cast<double>(segment_.end - segment_.first) / static_cast<double>(end - segment_.first);
  const int64_t every = experiment_.recovery.checkpoint_every;
  const bool is_watched = experiment_.watch && segment_.phase == &experiment_.phases.back();
  std::map<std::pair<int, Occasion>, double> batches;
  std::set<int64_t> checkpoints = {schedule_.at(end - 1).order.step};
  double evaluations = 0;
  for (int64_t index = segment_.first; index < end; ++index) {
    const RunSchedule::Item item = schedule_.at(index);
    if (item.ends_evaluation) ++evaluations;
    ++batches[{item.work().graph, item.trains() ? Occasion::training : Occasion::evaluation}];
    // Early stopping judges each evaluation with the weights that it scored.
    if ((every > 0 && item.order.step % every == 0) || (is_watched && !item.trains()))
      checkpoints.insert(item.order.step);
  }
  for (const auto& [kind, times] : batches) add_batches(kind.first, kind.second, -1, times * scale);
  add_counts(-1, evaluations * scale);
  const double certain =
      checkpoints.size() == 1 ? 1 : std::round(static_cast<double>(checkpoints.size()) * scale);
  count_checkpoints(certain);
  add_snapshots(replication, certain, every == 0);
}

}  // namespace baton
