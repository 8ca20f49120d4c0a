#include "baton/orchestrator/coordinator/modes/client_states.h"

#include <algorithm>
#include <utility>

#include "baton/engine/base/reference.h"
#include "baton/protocol/contracts/mean_layout.h"
#include "baton/protocol/messages/state_key.h"

namespace baton {
namespace {

std::string change_key(const std::string& name) { return StateKey{name, StateKey::Kind::change}.text(); }

std::string server_key(const std::string& name, const std::string& client = "") {
  return StateKey{.name = name, .kind = StateKey::Kind::server, .client = client}.text();
}

/// The difference is worked out as it is sent. `second` may be null, for zeros.
Tensor difference(const Tensor& first, const Tensor* second) {
  if (second == nullptr) return first;
  return computed_floats(first.shape(), [first, other = *second](int64_t from, std::span<float> out) {
    std::vector<float> subtracted(out.size());
    read_floats(first, from, out);
    read_floats(other, from, subtracted);
    std::ranges::transform(out, subtracted, out.begin(), std::minus{});
  });
}

TensorValue as_load(int stage, const std::string& name, Tensor value) {
  return {.stage = stage, .name = name, .value = std::move(value), .is_state = true};
}

}  // namespace

ClientStates::ClientStates(const ModeContext& context)
    : clients_(*context.run.experiment().clients),
      state_(context.run.state),
      holdings_(clients_.seats.size()) {
  const OptimizerGroups& optimizers = context.run.placing->segment().phase->training.optimizers;
  std::map<std::string, double> bytes;
  for (const StageProgram& stage : context.deployment->stages) {
    const bool is_on_clients = context.deployment->placement[stage.index].on_clients;
    // A server's stage that all clients share keeps its state there.
    if (!is_on_clients && !clients_.average_all()) continue;
    for (const Output& output : stage.graphs[0].outputs) {
      if (!output.updates_state()) continue;
      const bool is_parameter = output.kind == OutputKind::gradient;
      const auto size = static_cast<int64_t>(state_.type_of(output.name)->bytes());
      bytes[output.name] = static_cast<double>(size);
      if (is_on_clients && clients_.control == Clients::Control::none && !clients_.exchange)
        turn_bytes_ += (is_parameter && clients_.correction.has_variates ? 3 : 2) * size;
      weights_[output.name] = stage.index;
      (clients_.control == Clients::Control::alone ? own_ : common_)[output.name] = stage.index;
      changes_[change_key(output.name)] = output.name;
      if (is_on_clients && clients_.sums_securely()) masked_.insert(output.name);
      if (!is_parameter) continue;
      parameters_.insert(output.name);
      Homes& slots = clients_.diverge() ? own_ : common_;
      for (const std::string& slot : optimizers.of(output.name).state_names(output.name))
        slots[clients_.sums_securely() ? StateKey{slot, StateKey::Kind::kept}.text() : slot] = stage.index;
      if (clients_.exchange && clients_.exchange->is_sparse())
        own_[StateKey{output.name, StateKey::Kind::residual}.text()] = stage.index;
    }
  }
  chunks_ = divide_into_chunks(bytes, clients_.chunks);
  CommonState first;
  for (const auto& [name, stage] : common_) {
    if (const Tensor* value = state_.find(name)) first.tensors[name] = *value;
  }
  current_ = std::make_shared<const CommonState>(std::move(first));
}

std::string ClientStates::own_key(const std::string& name, int client) const {
  return StateKey{.name = name, .client = clients_.members[client].name}.text();
}

const Tensor* ClientStates::find(const std::string& key) const {
  const auto changed = changed_.find(key);
  return changed == changed_.end() ? state_.find(key) : &changed->second;
}

void ClientStates::load_own(int seat, int client, Loads& loads) {
  for (Holding& other : holdings_) {
    // What another worker has of this client is about to be outdated.
    if (other.client == client || (&other == &holdings_[seat] && other.client)) {
      other.client.reset();
      other.has_leftovers = true;
    }
  }
  for (const auto& [name, stage] : own_) {
    const Tensor* value = find(own_key(name, client));
    // A client that trains alone begins with the first weights.
    if (value == nullptr && weights_.contains(name)) value = state_.find(name);
    if (value != nullptr) {
      loads.tensors.push_back(as_load(stage, name, *value));
    } else if (holdings_[seat].has_leftovers) {
      loads.cleared.push_back(name);
    }
  }
  holdings_[seat].client = client;
}

void ClientStates::load_corrections(int client, Loads& loads) const {
  for (const std::string& name : parameters_) {
    const std::string key = StateKey{name, StateKey::Kind::correction}.text();
    const Tensor* common = find(server_key(variate_name(name)));
    const Tensor* own = find(server_key(variate_name(name), clients_.members[client].name));
    if (common == nullptr) {
      loads.cleared.push_back(key);
    } else {
      loads.tensors.push_back(as_load(weights_.at(name), key, difference(*common, own)));
    }
  }
}

ClientStates::Loads ClientStates::loads_for(int seat, int client, const CommonState& start, bool trains) {
  Holding& holding = holdings_[seat];
  Loads loads;
  for (const auto& [name, stage] : common_) {
    if (holding.version == start.version) break;
    if (const auto value = start.tensors.find(name); value != start.tensors.end()) {
      loads.tensors.push_back(as_load(stage, name, value->second));
    } else if (holding.has_leftovers) {
      loads.cleared.push_back(name);
    }
  }
  const bool needs_own = trains || clients_.control == Clients::Control::alone;
  if (needs_own && holding.client != client) load_own(seat, client, loads);
  if (trains && clients_.correction.has_variates) load_corrections(client, loads);
  holding.version = start.version;
  if (!trains) return loads;
  // Clients that share their gradients stay alike, so a worker that has several of them needs one load.
  if (!clients_.exchange) holding.version.reset();
  holding.has_leftovers = false;
  return loads;
}

void ClientStates::distrust(int seat) { holdings_[seat] = {.version = std::nullopt, .has_leftovers = true}; }

void ClientStates::restart(int seat) {
  Holding& holding = holdings_[seat];
  // A server's copy for this seat has stayed as it was.
  if (holding.version != 0) holding.version.reset();
  holding.has_leftovers |= holding.client.has_value();
  holding.client.reset();
}

std::optional<TensorType> ClientStates::secure_type(const std::string& name) const {
  if (!clients_.sums_securely()) return std::nullopt;
  if (name == kTurnCheck) return TensorType{};
  const StateKey key = StateKey::parse(name);
  if (key.kind != StateKey::Kind::masked || !masked_.contains(key.name)) return std::nullopt;
  return masked_type(*state_.type_of(key.name));
}

bool ClientStates::is_upload(const std::string& name) const {
  if (secure_type(name) || (clients_.sums_securely() && name == kSumAnswer)) return true;
  return common_.contains(name) || own_.contains(name) || (clients_.exchange && changes_.contains(name));
}

std::optional<std::string> ClientStates::objection(const TensorValue& upload) const {
  // A change may be packed, so its type shows only when it is averaged.
  if (changes_.contains(upload.name)) return std::nullopt;
  std::optional<TensorType> type = secure_type(upload.name);
  if (upload.name == kSumAnswer) type = {DType::u8, {upload.value.elements()}};
  if ((type ? *type : *state_.type_of(upload.name)) == upload.value.type()) return std::nullopt;
  return fmt::format("it uploaded '{}', {}, which does not fit the model", upload.name,
                     to_string(upload.value.type()));
}

std::optional<std::pair<std::string, int>> ClientStates::find_missing(const std::vector<TensorValue>& tensors,
                                                                      const Names& asked) const {
  std::set<std::string_view> arrived;
  for (const TensorValue& tensor : tensors) arrived.insert(tensor.name);
  for (const std::string& name : asked) {
    const auto change = changes_.find(name);
    const auto weight = weights_.find(change == changes_.end() ? name : change->second);
    if (weight != weights_.end() && !arrived.contains(name)) return std::pair{name, weight->second};
  }
  return std::nullopt;
}

Names ClientStates::step_uploads(int64_t step) const {
  if (clients_.exchange) return keys_of(changes_);
  return chunks_.empty() ? Names{} : chunks_[(step - 1) % chunks_.size()];
}

work::Average ClientStates::step_average(const std::vector<Upload>& uploads, double step_weight) const {
  const Packing packing = packing_of_mean(clients_.exchange.value_or(Packing{}));
  work::Average average;
  for (const Upload& upload : uploads) {
    for (const TensorValue& tensor : upload.tensors) {
      const auto change = changes_.find(tensor.name);
      const std::string& name = change == changes_.end() ? tensor.name : change->second;
      const bool is_gradient = change != changes_.end() && parameters_.contains(name);
      work::Average::Entry& entry = average.entries[name];
      entry.type = *state_.type_of(name);
      if (is_gradient) {
        entry.packing = packing;
        entry.factor = step_weight;
      }
      entry.parts.push_back({.client = upload.client,
                             .device = clients_.seats[upload.seat],
                             .value = tensor.value,
                             .weight = is_gradient ? upload.count : static_cast<double>(upload.samples)});
    }
  }
  return average;
}

std::vector<TensorValue> ClientStates::addressed(const TensorMap& means) const {
  std::vector<TensorValue> tensors;
  for (const auto& [name, value] : means)
    tensors.push_back({.stage = common_.at(name),
                       .name = clients_.exchange ? change_key(name) : name,
                       .value = value,
                       .is_state = true});
  return tensors;
}

Names ClientStates::turn_uploads() const {
  Names names = clients_.sums_securely() ? Names{} : keys_of(common_);
  std::ranges::copy(keys_of(own_), std::back_inserter(names));
  return names;
}

MaskedRound ClientStates::masked_round() const {
  MaskedRound round;
  for (const std::string& name : masked_)
    (parameters_.contains(name) ? round.parameters : round.statistics)[name] = current_->tensors.at(name);
  return round;
}

void ClientStates::replace_common(TensorMap tensors) {
  for (const auto& [name, value] : tensors) changed_[name] = value;
  current_ = std::make_shared<const CommonState>(CommonState{current_->version + 1, std::move(tensors)});
}

Contribution ClientStates::end_turn(const Upload& upload) {
  const std::string& client = clients_.members[upload.client].name;
  const bool has_changed_common = !common_.empty() && changed_.contains(weights_.begin()->first);
  Contribution contribution{.client = client, .samples = upload.samples};
  for (const TensorValue& tensor : upload.tensors) {
    if (own_.contains(tensor.name)) changed_[own_key(tensor.name, upload.client)] = tensor.value;
    if (common_.contains(tensor.name)) contribution.weights[tensor.name] = tensor.value;
  }
  if (!clients_.diverge()) {
    // In a relay the current state is now this client's alone. Clients that share their gradients all end
    // with the same, so a later one does not outdate those before it.
    if (!clients_.exchange || !has_changed_common) replace_common(std::move(contribution.weights));
    holdings_[upload.seat].version = current_->version;
    return {};
  }
  if (!clients_.correction.has_variates) return contribution;
  Names names = {kVariateShare};
  std::ranges::transform(parameters_, std::back_inserter(names), variate_name);
  for (const std::string& name : names) {
    if (const Tensor* value = find(server_key(name, client))) contribution.state[name] = *value;
  }
  return contribution;
}

RoundStart ClientStates::round_start() const {
  RoundStart start{.weights = current_->tensors, .parameters = parameters_};
  const TensorMap& stored = state_.newest().state;
  const std::string prefix = server_key("");
  for (auto entry = stored.lower_bound(prefix); entry != stored.end() && entry->first.starts_with(prefix);
       ++entry) {
    const std::string name = entry->first.substr(prefix.size());
    // Each client's variates come with its contribution. A user's own names may look like theirs.
    if (name.starts_with(kUserStatePrefix) || StateKey::parse(entry->first).client.empty())
      start.state[name] = entry->second;
  }
  return start;
}

TensorMap ClientStates::end_round(const RoundOutcome& outcome) {
  if (!outcome.weights.empty()) replace_common(outcome.weights);
  for (const auto& [name, value] : outcome.state) changed_[server_key(name)] = value;
  for (const auto& [client, state] : outcome.client_states) {
    for (const auto& [name, value] : state) changed_[server_key(name, client)] = value;
  }
  return std::exchange(changed_, {});
}

}  // namespace baton
