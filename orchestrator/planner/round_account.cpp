#include "baton/orchestrator/planner/round_account.h"

#include <algorithm>
#include "baton/engine/graph/shared_sums.h"
#include "baton/protocol/contracts/mean_layout.h"
#include "baton/protocol/privacy/masked_weights.h"

namespace baton {
namespace {

/// How often each thing happens to each client.
struct RoundCounts {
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

  /// Of the rounds in which the same clients share their means.
  struct Sharing {
    double steps = 0;
    /// By client: those in which it has a batch.
    std::map<int, double> own_steps;
  };

  std::vector<OfClient> clients;
  std::map<std::vector<int>, Sharing> sharings;
  std::vector<Names> chunks;
  double rounds = 0;
};

class RoundAccount {
 public:
  RoundAccount(const RunSchedule& schedule, const Segment& segment, SegmentAccount& account)
      : schedule_(schedule),
        experiment_(schedule.experiment()),
        segment_(segment),
        deployment_(account.deployment()),
        account_(account) {}

  void add_all();

 private:
  void count_round(int64_t first, int64_t end, RoundCounts& counts) const;
  void add_upload(const StateTensor& tensor, int client, double turns);
  void add_secure_answers(int client, double turns);
  void add_client(int client, const RoundCounts& counts, double scale);
  /// Those that the orchestrator takes of one tensor, and those that the clients take themselves.
  void add_means(const StateTensor& tensor, int client, const RoundCounts& counts, double scale);
  void add_shared_means(const std::vector<int>& chosen, const RoundCounts::Sharing& sharing, double scale);

  const RunSchedule& schedule_;
  const Experiment& experiment_;
  const Segment& segment_;
  const Deployment& deployment_;
  SegmentAccount& account_;
};

// It follows the rules of coordinator/modes/client_states.h, by which a client is sent only what it lacks.
void RoundAccount::count_round(int64_t first, int64_t end, RoundCounts& counts) const {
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
      if (is_in_lock_step && clients.share_means) ++counts.sharings[chosen].own_steps[client];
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
  if (clients.share_means)
    counts.sharings[chosen].steps += static_cast<double>(std::ranges::count(has_batch, true));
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

void RoundAccount::add_upload(const StateTensor& tensor, int client, double turns) {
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
  account_.add_state(account_.device_of(tensor.stage, client), kOrchestratorLabel, Occasion::averaging, sent,
                     turns);
}

void RoundAccount::add_secure_answers(int client, double turns) {
  const Clients& clients = *experiment_.clients;
  size_t numbers = 1;
  for (const StateTensor& tensor : account_.state()) {
    if (tensor.is_weight && !tensor.is_trained && deployment_.placement[tensor.stage].on_clients)
      numbers += static_cast<size_t>(tensor.type.elements());
  }
  const auto chosen = static_cast<size_t>(clients.chosen());
  for (const size_t bytes : {kSumKeysBytes, chosen * kSealedSharesBytes, Masks::hidden_bytes(numbers),
                             chosen * kRevealedShareBytes})
    account_
        .add_state(clients.seats[client], kOrchestratorLabel, Occasion::averaging,
                   {kSumAnswer, {DType::u8, {static_cast<int64_t>(bytes)}}}, turns)
        .type = "keys, shares, and masked running statistics";
  for (const std::string& device : deployment_.devices({clients.seats[client]}))
    account_.add_state(device, kOrchestratorLabel, Occasion::averaging, {kTurnCheck, {}}, turns);
}

void RoundAccount::add_client(int client, const RoundCounts& counts, double scale) {
  const Clients& clients = *experiment_.clients;
  const RoundCounts::OfClient& own = counts.clients[client];
  for (const auto& [kind, times] : own.batches)
    account_.add_batches(kind.first, kind.second, client, times * scale);
  account_.add_counts(client, own.evaluations * scale);
  if (clients.sums_securely() && own.turns > 0) add_secure_answers(client, own.turns * scale);
  for (const StateTensor& tensor : account_.state()) {
    if (!deployment_.placement[tensor.stage].on_clients && !clients.average_all()) continue;
    const std::string& device = account_.device_of(tensor.stage, client);
    if (own.turns > 0) add_upload(tensor, client, own.turns * scale);
    const bool is_own =
        clients.control == Clients::Control::alone || (!tensor.is_weight && clients.diverge());
    // A client's own state stays on its device. A worker gets it back for each turn but the first.
    const double own_loads = clients.has_workers ? own.turns - (tensor.is_weight ? -own.evaluations : 1) : 0;
    const double loads = is_own ? own_loads : own.loads;
    for (const std::string& replica : account_.devices_of(tensor.stage, client)) {
      if (loads > 0)
        account_.add_state(kOrchestratorLabel, replica, Occasion::averaging, tensor, loads * scale);
      if (own.corrections > 0 && tensor.is_trained)
        account_.add_state(kOrchestratorLabel, replica, Occasion::averaging,
                           {StateKey{tensor.name, StateKey::Kind::correction}.text(), tensor.type},
                           own.corrections * scale);
    }
    if (!tensor.is_weight || own.mean_steps.empty()) continue;
    if (!clients.share_means) add_means(tensor, client, counts, scale);
    if (tensor.is_trained && clients.exchange && clients.exchange->is_sparse())
      account_.add_state(device, kOrchestratorLabel, Occasion::averaging,
                         {StateKey{tensor.name, StateKey::Kind::residual}.text(), tensor.type},
                         own.turns * scale);
  }
}

void RoundAccount::add_means(const StateTensor& tensor, int client, const RoundCounts& counts, double scale) {
  const Clients& clients = *experiment_.clients;
  const RoundCounts::OfClient& own = counts.clients[client];
  const std::string& device = account_.device_of(tensor.stage, client);
  const auto is_its = [&](const Names& chunk) { return std::ranges::count(chunk, tensor.name) > 0; };
  const int64_t chunk =
      clients.exchange ? 0 : std::ranges::find_if(counts.chunks, is_its) - counts.chunks.begin();
  const Cargo cargo = cargo_of(
      experiment_, clients.exchange ? StateKey{tensor.name, StateKey::Kind::change}.text() : tensor.name);
  const Packing packing = tensor.is_trained ? clients.exchange.value_or(Packing{}) : Packing{};
  if (own.sent_steps.contains(chunk))
    account_.add({device, kOrchestratorLabel, Occasion::averaging, cargo}, tensor.type,
                 own.sent_steps.at(chunk) * scale, packing);
  // The mean of sparse gradients has up to as many values as all of them together.
  Packing mean = packing;
  if (packing.kind == Packing::Kind::top_k) {
    const auto values = static_cast<double>(tensor.type.elements());
    mean.amount =
        std::min(1.0, std::ceil(mean.amount * values) * static_cast<double>(clients.chosen()) / values);
  }
  if (!own.mean_steps.contains(chunk)) return;
  for (const std::string& replica : account_.devices_of(tensor.stage, client))
    account_
        .add({kOrchestratorLabel, replica, Occasion::averaging, cargo}, tensor.type,
             own.mean_steps.at(chunk) * scale, mean)
        .is_bound |= packing.is_sparse();
}

void RoundAccount::add_shared_means(const std::vector<int>& chosen, const RoundCounts::Sharing& sharing,
                                    double scale) {
  const Clients& clients = *experiment_.clients;
  std::vector<StageProgram> stages;
  std::ranges::copy_if(deployment_.stages, std::back_inserter(stages), [&](const StageProgram& stage) {
    return deployment_.placement[stage.index].on_clients;
  });
  for (const MeanLayout& layout : mean_layouts(stages, clients.exchange.value())) {
    const Slicing slicing = layout.among(chosen.size());
    for (int place = 0; place < slicing.slices; ++place) {
      const std::string& adder = clients.seats[chosen[place]];
      for (const int client : chosen) {
        const std::string& other = clients.seats[client];
        if (other == adder || slicing.size(place) == 0) continue;
        if (sharing.own_steps.contains(client))
          account_.add({other, adder, Occasion::averaging, cargo_of(experiment_, partial_slice_name(0, 0))},
                       slicing.type(place), sharing.own_steps.at(client) * scale, layout.packing);
        account_.add({adder, other, Occasion::averaging, cargo_of(experiment_, total_slice_name(0, 0))},
                     slicing.type(place), sharing.steps * scale, layout.packing);
      }
    }
  }
}

void RoundAccount::add_all() {
  const Clients& clients = *experiment_.clients;
  RoundCounts counts{.clients = std::vector<RoundCounts::OfClient>(clients.members.size())};
  std::map<std::string, double> weights;
  for (const StateTensor& tensor : account_.state()) {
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
  for (const auto& [chosen, sharing] : counts.sharings) add_shared_means(chosen, sharing, scale);
  account_.count_checkpoints(counts.rounds * scale);
  // A server's stages that are not averaged hold their state themselves.
  if (!clients.average_all()) account_.add_snapshots({}, counts.rounds * scale, false);
}

}  // namespace

void add_rounds(const RunSchedule& schedule, const Segment& segment, SegmentAccount& account) {
  RoundAccount(schedule, segment, account).add_all();
}

}  // namespace baton
