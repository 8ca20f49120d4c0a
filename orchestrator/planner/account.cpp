#include "baton/orchestrator/planner/account.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/formats/sample_changes.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/deal.h"
#include "baton/engine/graph/shared_sums.h"
#include "baton/protocol/privacy/blinding.h"
#include "baton/protocol/privacy/masked_weights.h"

namespace baton {
namespace {

/// A tensor of training state, and the stage that has it.
struct StateTensor {
  std::string name;
  TensorType type;
  int stage = 0;
  bool is_weight = false;
  bool is_trained = false;
};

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

/// Adds one segment to an account.
class Accountant {
 public:
  Accountant(const RunSchedule& schedule, const Segment& segment, const Deployment& deployment,
             Account& account)
      : schedule_(schedule),
        experiment_(schedule.experiment()),
        segment_(segment),
        deployment_(deployment),
        account_(account),
        state_(changing_state(*segment.phase, deployment)),
        counted_(counted_results(*segment.phase)) {}

  /// By device: the weights of which it has a copy when its plan comes, and when the next does.
  using Holdings = std::map<std::string, std::set<std::string>>;
  void add_loading(const Replication& replication, Holdings& holdings);
  void add_filling();
  void add_writing();
  void add_pipeline(const Replication& replication);
  void add_rounds();

 private:
  /// `client` is -1 without clients.
  const std::string& device_of(int stage, int client) const {
    const PlacedStage& placed = deployment_.placement[stage];
    return placed.on_clients ? experiment_.clients->usual_seat(client) : placed.device;
  }
  Names devices_of(int stage, int client) const {
    const PlacedStage& placed = deployment_.placement[stage];
    return placed.on_clients ? Names{device_of(stage, client)} : placed.devices();
  }
  Volume& add(const Passage& passage, const TensorType& type, double times, const Packing& packing = {});
  Volume& add_state(const std::string& from, const std::string& to, Occasion occasion,
                    const StateTensor& tensor, double times);
  std::string giver_of(const std::string& input, int client) const;
  void add_batches(int graph, Occasion occasion, int client, double times);
  void add_outputs(const StageProgram& stage, int index, Occasion occasion, int client, double times);
  void add_sums(const StageProgram& stage, int index, Occasion occasion, double times);
  void add_counts(int client, double evaluations);
  void add_snapshots(const Replication& replication, double times, bool may_be_more);

  struct RoundCounts;
  void count_round(int64_t first, int64_t end, RoundCounts& counts) const;
  void add_upload(const StateTensor& tensor, int client, double turns);
  void add_secure_answers(int client, double turns);
  void add_client(int client, const RoundCounts& counts, double scale);

  const RunSchedule& schedule_;
  const Experiment& experiment_;
  const Segment& segment_;
  const Deployment& deployment_;
  Account& account_;
  std::vector<StateTensor> state_;
  std::map<std::string, AnswerCounts> counted_;
};

Volume& Accountant::add(const Passage& passage, const TensorType& type, double times,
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

Volume& Accountant::add_state(const std::string& from, const std::string& to, Occasion occasion,
                              const StateTensor& tensor, double times) {
  return add({from, to, occasion, cargo_of(experiment_, tensor.name)}, tensor.type, times);
}

void Accountant::add_loading(const Replication& replication, Holdings& holdings) {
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
std::string Accountant::giver_of(const std::string& input, int client) const {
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
void Accountant::add_batches(int index, Occasion occasion, int client, double times) {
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

void Accountant::add_outputs(const StageProgram& stage, int index, Occasion occasion, int client,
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

void Accountant::add_sums(const StageProgram& stage, int index, Occasion occasion, double times) {
  const Names& devices = deployment_.replicas[stage.index].devices;
  const Graph& graph = stage.graphs[index];
  const auto count = static_cast<int>(devices.size());
  for (const SumLayout& layout : SumLayout::all_of(graph, count)) {
    const auto groups = static_cast<double>(Deal({graph.lanes[layout.lane()]}).groups().size());
    for (int adder = 0; adder < count; ++adder) {
      for (const std::string& other : devices) {
        if (other == devices[adder] || layout.slice_size(adder) == 0) continue;
        const TensorType slice = layout.slice_type(adder);
        add({other, devices[adder], occasion, cargo_of(experiment_, partial_slice_name(0, 0))}, slice,
            times * groups)
            .is_bound = true;
        add({devices[adder], other, occasion, cargo_of(experiment_, total_slice_name(0, adder))}, slice,
            times);
      }
    }
  }
}

void Accountant::add_counts(int client, double evaluations) {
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

void Accountant::add_snapshots(const Replication& replication, double times, bool may_be_more) {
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

void Accountant::add_filling() {
  std::map<int, double> batches;
  for (int64_t block = 0; block < segment_.end; ++block)
    ++batches[RunSchedule::fill_item(segment_, block).work().graph];
  for (const auto& [graph, times] : batches) add_batches(graph, Occasion::caching, -1, times);
}

// An answer may end early, so these are bounds.
void Accountant::add_writing() {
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

/// A longer run is taken to go on as its beginning does.
constexpr int64_t kMostCountedItems = 200'000;

void Accountant::add_pipeline(const Replication& replication) {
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
  account_.certain_checkpoints += static_cast<int64_t>(certain);
  add_snapshots(replication, certain, every == 0);
}

/// How often each thing happens to each client.
struct Accountant::RoundCounts {
  struct OfClient {
    std::map<std::pair<int, Occasion>, double> batches;
    /// Its turns end with an upload, and some begin with the common state.
    double turns = 0;
    double loads = 0;
    double evaluations = 0;
    /// The turns that begin with SCAFFOLD's correction.
    double corrections = 0;
    /// In lock step, by chunk of the weights: the steps in which it uploads, and in which it gets the mean.
    std::map<int64_t, double> sent_steps;
    std::map<int64_t, double> mean_steps;
    bool has_common = true;
  };

  std::vector<OfClient> clients;
  std::vector<Names> chunks;
  double rounds = 0;
};

// It follows the rules of coordinator/modes/client_states.h, by which a client is sent only what it lacks.
void Accountant::count_round(int64_t first, int64_t end, RoundCounts& counts) const {
  const Clients& clients = *experiment_.clients;
  const bool trains = schedule_.at(first).trains();
  const auto outdate_all = [&] {
    for (RoundCounts::OfClient& other : counts.clients) other.has_common = false;
  };
  std::vector<int> chosen = schedule_.clients_in_order(first);
  if (trains) chosen.resize(std::min<size_t>(chosen.size(), clients.chosen()));
  if (clients.scheme != Clients::Scheme::splitfed_v2) std::ranges::sort(chosen);
  const bool is_in_lock_step = trains && clients.scheme == Clients::Scheme::data_parallel;
  std::vector<bool> has_batch(end - first);
  for (const int& client : chosen) {
    RoundCounts::OfClient& own = counts.clients[client];
    // A worker that has just trained holds another client's weights.
    const bool shares_load = clients.has_workers && (!trains || is_in_lock_step);
    if (shares_load ? &client - chosen.data() < std::ssize(clients.seats)
                    : !own.has_common || clients.has_workers)
      ++own.loads;
    if (trains && clients.correction.has_variates && counts.rounds > 0) ++own.corrections;
    if (!trains) ++own.evaluations;
    own.has_common = !trains;
    for (int64_t index = first; index < end; ++index) {
      const std::optional<RunSchedule::Item> item = schedule_.at(index, client);
      if (!item) continue;
      ++own.batches[{item->work().graph, trains ? Occasion::training : Occasion::evaluation}];
      has_batch[index - first] = true;
      if (is_in_lock_step)
        ++own.sent_steps[(item->order.step - 1) % std::max<int64_t>(1, std::ssize(counts.chunks))];
    }
    if (!trains) continue;
    ++own.turns;
    if (clients.scheme != Clients::Scheme::relay) continue;
    outdate_all();
    own.has_common = true;
  }
  if (!trains) return;
  ++counts.rounds;
  if (clients.scheme != Clients::Scheme::relay) outdate_all();
  for (const int client : is_in_lock_step ? chosen : std::vector<int>{}) {
    counts.clients[client].has_common = clients.exchange.has_value();
    for (int64_t index = first; index < end; ++index) {
      const int64_t chunk =
          (schedule_.at(index).order.step - 1) % std::max<int64_t>(1, std::ssize(counts.chunks));
      if (has_batch[index - first]) ++counts.clients[client].mean_steps[chunk];
    }
  }
}

void Accountant::add_upload(const StateTensor& tensor, int client, double turns) {
  const Clients& clients = *experiment_.clients;
  StateTensor sent = tensor;
  if (!clients.sums_securely()) {
    // It goes as it is.
  } else if (!tensor.is_weight) {
    sent = {StateKey{tensor.name, StateKey::Kind::kept}.text(), {DType::i64, {}}};
  } else if (!deployment_.placement[tensor.stage].on_clients) {
    // A server sends one mean for all clients of a round.
    turns /= static_cast<double>(clients.chosen());
  } else if (tensor.is_trained) {
    sent = {StateKey{tensor.name, StateKey::Kind::masked}.text(), masked_type(tensor.type)};
  } else {
    return;
  }
  add_state(device_of(tensor.stage, client), kOrchestratorLabel, Occasion::averaging, sent, turns);
}

void Accountant::add_secure_answers(int client, double turns) {
  const Clients& clients = *experiment_.clients;
  size_t numbers = 1;
  for (const StateTensor& tensor : state_) {
    if (tensor.is_weight && !tensor.is_trained && deployment_.placement[tensor.stage].on_clients)
      numbers += static_cast<size_t>(tensor.type.elements());
  }
  const auto chosen = static_cast<size_t>(clients.chosen());
  for (const size_t bytes : {kSumKeysBytes, chosen * kSealedSharesBytes, Masks::hidden_bytes(numbers),
                             chosen * kRevealedShareBytes})
    add_state(clients.seats[client], kOrchestratorLabel, Occasion::averaging,
              {kSumAnswer, {DType::u8, {static_cast<int64_t>(bytes)}}}, turns)
        .type = "keys, shares, and masked running statistics";
  for (const std::string& device : deployment_.devices({clients.seats[client]}))
    add_state(device, kOrchestratorLabel, Occasion::averaging, {kTurnCheck, {}}, turns);
}

void Accountant::add_client(int client, const RoundCounts& counts, double scale) {
  const Clients& clients = *experiment_.clients;
  const RoundCounts::OfClient& own = counts.clients[client];
  for (const auto& [kind, times] : own.batches) add_batches(kind.first, kind.second, client, times * scale);
  add_counts(client, own.evaluations * scale);
  if (clients.sums_securely() && own.turns > 0) add_secure_answers(client, own.turns * scale);
  for (const StateTensor& tensor : state_) {
    if (!deployment_.placement[tensor.stage].on_clients && !clients.average_all()) continue;
    const std::string& device = device_of(tensor.stage, client);
    if (own.turns > 0) add_upload(tensor, client, own.turns * scale);
    const bool is_own =
        clients.control == Clients::Control::alone || (!tensor.is_weight && clients.diverge());
    // A client's own state stays on its device. A worker gets it back for each turn but the first.
    const double own_loads = clients.has_workers ? own.turns - (tensor.is_weight ? -own.evaluations : 1) : 0;
    if (const double loads = is_own ? own_loads : own.loads; loads > 0)
      add_state(kOrchestratorLabel, device, Occasion::averaging, tensor, loads * scale);
    if (own.corrections > 0 && tensor.is_trained)
      add_state(kOrchestratorLabel, device, Occasion::averaging,
                {StateKey{tensor.name, StateKey::Kind::correction}.text(), tensor.type},
                own.corrections * scale);
    if (!tensor.is_weight || own.mean_steps.empty()) continue;

    const auto is_its = [&](const Names& chunk) { return std::ranges::count(chunk, tensor.name) > 0; };
    const int64_t chunk =
        clients.exchange ? 0 : std::ranges::find_if(counts.chunks, is_its) - counts.chunks.begin();
    const Cargo cargo = cargo_of(
        experiment_, clients.exchange ? StateKey{tensor.name, StateKey::Kind::change}.text() : tensor.name);
    const Packing packing = tensor.is_trained ? clients.exchange.value_or(Packing{}) : Packing{};
    if (own.sent_steps.contains(chunk))
      add({device, kOrchestratorLabel, Occasion::averaging, cargo}, tensor.type,
          own.sent_steps.at(chunk) * scale, packing);
    // The mean of sparse gradients has up to as many values as all of them together.
    Packing mean = packing;
    if (packing.kind == Packing::Kind::top_k) {
      const auto values = static_cast<double>(tensor.type.elements());
      mean.amount =
          std::min(1.0, std::ceil(mean.amount * values) * static_cast<double>(clients.chosen()) / values);
    }
    if (own.mean_steps.contains(chunk))
      add({kOrchestratorLabel, device, Occasion::averaging, cargo}, tensor.type,
          own.mean_steps.at(chunk) * scale, mean)
          .is_bound |= packing.is_sparse();
    if (packing.is_sparse())
      add_state(device, kOrchestratorLabel, Occasion::averaging,
                {StateKey{tensor.name, StateKey::Kind::residual}.text(), tensor.type}, own.turns * scale);
  }
}

void Accountant::add_rounds() {
  const Clients& clients = *experiment_.clients;
  RoundCounts counts{.clients = std::vector<RoundCounts::OfClient>(clients.members.size())};
  std::map<std::string, double> weights;
  for (const StateTensor& tensor : state_) {
    if (tensor.is_weight) weights[tensor.name] = static_cast<double>(tensor.type.bytes());
  }
  if (clients.chunks > 0) counts.chunks = divide_into_chunks(weights, clients.chunks);
  int64_t end = segment_.first;
  const int64_t most_items = std::max<int64_t>(kMostCountedItems / clients.chosen(), 1);
  while (end < segment_.end && (end - segment_.first < most_items || !schedule_.at(end).trains())) {
    const int64_t first = end;
    end = schedule_.end_of_round(first);
    count_round(first, end, counts);
  }
  const double scale =
      static_cast<double>(segment_.end - segment_.first) / static_cast<double>(end - segment_.first);
  for (int client = 0; client < std::ssize(clients.members); ++client) add_client(client, counts, scale);
  account_.certain_checkpoints += std::llround(counts.rounds * scale);
  // A server's stages that are not averaged hold their state themselves.
  if (!clients.average_all()) add_snapshots({}, counts.rounds * scale, false);
}

void add_final_model(const Experiment& experiment, Account& account) {
  const Names receivers = experiment.model_receivers();
  if (receivers.empty()) return;
  const Part& part = *experiment.objective.find_part(experiment.phases.back().students[0]);
  double bytes = 0;
  for (const auto& [name, value] : part.model.state()) bytes += static_cast<double>(value.type().bytes());
  for (const std::string& site : receivers) {
    account.passages[{kOrchestratorLabel, site, Occasion::ending, cargo_of(experiment, kFinalModel)}] = {
        .tensors = 1,
        .bytes = bytes,
        .type = fmt::format("all layers of '{}', and their preparation", part.name)};
  }
}

}  // namespace

std::string_view to_string(Occasion occasion) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"before the start", "first weights", "filling the cache", "writing answers", "training", "averaging",
       "evaluation", "checkpoints", "replicas", "at the end"});
  return kNames.at(static_cast<size_t>(occasion));
}

Account account_of_describing(const Experiment& experiment) {
  Account account;
  const auto add = [&](const std::string& from, const std::string& to, const char* kind, int64_t count,
                       int64_t bytes, const char* type) {
    account.passages[{from, to, Occasion::describing, {kind}}] = {
        .tensors = static_cast<double>(count), .bytes = static_cast<double>(bytes), .type = type};
  };
  int64_t all_ids = 0;
  for (const OwnedBlock& owned : experiment.owned) all_ids += owned.told.ids;
  for (const OwnedBlock& owned : experiment.owned) {
    // Workers have their clients' files here, where the experiment is read.
    if (experiment.clients && experiment.clients->has_workers) break;
    const bool are_masked = experiment.clients && experiment.clients->statistics_threshold() > 0 &&
                            !experiment.host_of(owned.device).is_local();
    // One that still `surveys` has only its stated shapes, so the size of its answer is not known.
    if (owned.told.survey_bytes > 0 || owned.request.surveys)
      add(owned.device, kOrchestratorLabel, are_masked ? "masked statistics" : "statistics", 1,
          owned.told.survey_bytes,
          "names of columns, classes and categories; each column's count and, if pooled, mean and spread");
    if (!owned.request.preparation.empty() || owned.request.surveys)
      add(kOrchestratorLabel, owned.device, "preparation", 1, std::ssize(owned.request.preparation),
          "the columns, statistics, categories, classes or tokenizer to use");
    if (owned.told.ids > 0) {
      constexpr auto kBytes = static_cast<int64_t>(kPointBytes);
      const int64_t others = all_ids - owned.told.ids;
      add(owned.device, kOrchestratorLabel, "ids", all_ids, all_ids * kBytes,
          "its own and the others', blinded");
      add(kOrchestratorLabel, owned.device, "ids", others, others * kBytes, "the others', blinded");
    }
    int64_t lengths = 0;
    for (const Ints& of_source : owned.lengths) lengths += std::ssize(of_source);
    if (lengths > 0)
      add(owned.device, kOrchestratorLabel, "lengths", lengths, lengths * int64_t{sizeof(int64_t)},
          "each row's number of tokens, rounded up to 16");
    int64_t rows = 0;
    for (const Ints& common : owned.rows) rows += std::ssize(common);
    if (rows > 0)
      add(kOrchestratorLabel, owned.device, "matched rows", rows, rows * int64_t{sizeof(int64_t)},
          "which of its rows all parties have");
  }
  return account;
}

Account account_of(const RunSchedule& schedule,
                   const std::function<Deployment(const Segment&)>& deployment_of,
                   const std::vector<Offer>& offers) {
  const Experiment& experiment = schedule.experiment();
  Account account = account_of_describing(experiment);
  Accountant::Holdings holdings;
  for (const Segment& phase : schedule.segments()) {
    for (const Segment* segment : {schedule.filling(*phase.phase), &phase}) {
      if (segment == nullptr) continue;
      const Deployment deployment = deployment_of(*segment);
      const Replication replication = choose_replicas(experiment, *segment->phase, deployment, offers);
      Accountant accountant(schedule, *segment, deployment, account);
      accountant.add_loading(replication, holdings);
      accountant.add_writing();
      if (segment->fills_cache) {
        accountant.add_filling();
      } else if (experiment.clients) {
        accountant.add_rounds();
      } else {
        accountant.add_pipeline(replication);
      }
    }
  }
  add_final_model(experiment, account);
  return account;
}

}  // namespace baton
