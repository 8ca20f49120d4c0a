// The `clients` section.
#include <algorithm>
#include <cmath>
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

const Names kSchemes = {"relay", "splitfed_v1", "splitfed_v2", "fedavg", "data_parallel"};

/// The only group, or the one that the data or the placement names.
std::string find_group(Experiment& experiment, const Setting& section) {
  std::set<std::string> groups;
  for (const Device& device : experiment.devices) groups.insert(device.group);
  groups.erase("");
  std::vector<Setting*> places = {&experiment.document.at("data")};
  if (Setting* placement = experiment.document.find("placement")) {
    for (Setting& entry : placement->items()) places.push_back(&entry);
  }
  std::set<std::string> named;
  for (Setting* place : places) {
    const Setting* device = place->is_map() ? place->find("device") : nullptr;
    if (device != nullptr && groups.contains(device->text())) named.insert(device->text());
  }
  if (!named.empty()) groups = named;
  if (groups.size() == 1) return *groups.begin();
  throw error(Code::placement, "'clients' needs one group of devices, but there {}",
              groups.empty() ? "is none" : "are " + quoted_list({groups.begin(), groups.end()}))
      .at(section.key_where())
      .hint("a group is a device with a count, as in phone: {count: 5}; the placement names it");
}

void read_partition(Experiment& experiment, Setting& section, Clients& clients) {
  Setting& data = experiment.document.at("data");
  if (data.is_list()) throw data.fault(Code::unsupported, "a vertical split cannot have clients");
  const Setting* owner = data.find("device");
  if (owner != nullptr && owner->text() != clients.group)
    throw owner->fault(Code::placement,
                       "with clients, the data belongs to their group '{}' or to nobody, not to '{}'",
                       clients.group, owner->text());
  Setting& setting = section.get("partition", owner == nullptr ? "even" : "own");
  const std::string type = setting.type({"own", "even", "dirichlet", "shards"});
  const std::map<std::string, Names> keys = {{"dirichlet", {"type", "alpha", "test"}},
                                             {"shards", {"type", "per_client", "test"}}};
  setting.allow(keys.contains(type) ? keys.at(type) : Names{"type"});
  const Setting* test = setting.find("test");
  if (type == "own" && owner == nullptr) {
    throw setting.fault(Code::value, "the clients have no files of their own")
        .hint(fmt::format("add 'device: {}' to the data, or deal it out with 'partition: even'",
                          clients.group));
  }
  Setting* train = experiment.document.find("train");
  const Setting* shuffle = train == nullptr ? nullptr : train->find("shuffle");
  clients.partition = {
      .clients = type == "own" ? 1 : static_cast<int>(clients.members.size()),
      .alpha = type == "dirichlet" ? setting.get("alpha", 0.5).number({.low = 1e-3, .high = 1e6}) : 0,
      .shuffle = shuffle == nullptr || shuffle->boolean(),
      .seed = experiment.seed,
      .shards = type == "shards"
                    ? static_cast<int>(setting.get("per_client", 2).integer({.low = 1, .high = 1e6}))
                    : 0,
      .deals_tests_alike =
          keys.contains(type) && (test == nullptr || test->choice({"like_train", "even"}) != "even")};
  clients.are_sites = type == "own";
  clients.divide_batches = clients.are_in_lock_step() && type == "even" && owner == nullptr;
  // Local clients that are dealt one data set only simulate sites.
  const bool are_real = clients.are_sites || !experiment.device(clients.seats[0]).is_local();
  const Setting* final_model = section.find("final_model");
  clients.get_final_model = final_model == nullptr ? owner != nullptr && are_real : final_model->boolean();
  if (clients.get_final_model && owner == nullptr)
    throw final_model->fault(Code::value, "'final_model' is for clients that own their data");
}

void read_exchange(Setting& section, Clients& clients) {
  const Names kinds = {"fp32", "fp16", "partial", "top_k", "threshold"};
  if (clients.scheme != Clients::Scheme::data_parallel) {
    if (Setting* given = section.find("exchange"); given != nullptr && given->type(kinds) != "fp32")
      throw given->fault(Code::value,
                         "'exchange' is for the scheme data_parallel; the others average weights, in fp32");
    return;
  }
  Setting& exchange = section.get("exchange", "fp32");
  if (exchange.type(kinds) == "partial") {
    clients.chunks = exchange.allow({"type", "chunks"}).get("chunks", 4).integer();
  } else {
    clients.exchange = read_packing(exchange, kinds, 0.05);
  }
}

bool train_states(Experiment& experiment, const std::string& key) {
  Setting* train = experiment.document.find("train");
  return train != nullptr && train->find(key) != nullptr;
}

void read_round_length(Experiment& experiment, Setting& section, Clients& clients) {
  if (const Setting* rounds = section.find("rounds")) clients.rounds = rounds->integer();
  const Setting* evaluations = section.find("eval_every");
  if (evaluations != nullptr && train_states(experiment, "eval_every"))
    throw evaluations
        ->fault(Code::value, "'clients.eval_every' and 'train.eval_every' both say when to evaluate")
        .hint("keep one");
  if (clients.rounds > 0) clients.evaluate_every = 1;
  // An evaluation waits for the slowest client, which a buffer is meant to avoid.
  constexpr int64_t kBufferedRounds = 10;
  if (section.find("buffer") != nullptr) clients.evaluate_every = kBufferedRounds;
  if (evaluations != nullptr) clients.evaluate_every = evaluations->integer();
  const Setting& every = section.get("average_every", "epoch");
  try {
    if (every.text() != "epoch") clients.average_every = every.integer();
  } catch (const Error& failure) {
    throw Error(failure.code(), failure.what()).at(every.where()).hint("write 'epoch', or a number of steps");
  }
  const Setting* epochs = section.find("local_epochs");
  if (epochs == nullptr) return;
  clients.local_epochs = epochs->integer({.low = 1, .high = 1e4});
  if (clients.average_every > 0)
    throw epochs->fault(Code::value, "'local_epochs' and 'average_every' both say how long a round is")
        .hint("keep one");
}

void read_participation(Setting& section, Clients& clients) {
  const int64_t count = std::ssize(clients.members);
  clients.fraction = section.get("fraction", 1).number({0, 1, true});
  const int64_t chosen = std::max<int64_t>(1, std::llround(clients.fraction * static_cast<double>(count)));
  const auto read_part_of_round = [&](const Setting& setting) {
    if (setting.integer() <= chosen) return setting.integer();
    throw setting.fault(Code::value, "'{}' is {}, but a round has only {} of the group '{}'", setting.key(),
                        setting.integer(), chosen, clients.group);
  };
  clients.min_clients = read_part_of_round(section.get("min_clients", 1));
  if (const Setting* buffer = section.find("buffer")) {
    clients.buffer = read_part_of_round(*buffer);
    if (clients.buffer < clients.min_clients)
      throw buffer->fault(Code::value, "'buffer' ends a round after {} upload(s), but 'min_clients' is {}",
                          clients.buffer, clients.min_clients);
  }
  if (const Setting* quorum = section.find("quorum"))
    clients.quorum = quorum->integer(
        {.low = static_cast<double>(clients.min_clients), .high = static_cast<double>(count)});
  if (const Setting* deadline = section.find("deadline")) {
    clients.deadline_ms = deadline->duration_ms();
    if (clients.deadline_ms == 0)
      throw deadline->fault(Code::value, "'deadline' must be at least 1ms; leave it out for none");
  }
}

/// Replaces the group's devices by its workers.
void read_workers(Experiment& experiment, Setting& section, Clients& clients) {
  const Setting* workers = section.find("workers");
  if (workers == nullptr) return;
  const int64_t count = std::min(workers->integer(), std::ssize(clients.members));
  const Device like = experiment.device(clients.seats[0]);
  const auto refuse = [&](std::string_view why) {
    return workers->fault(Code::value, "'workers' runs many clients in a few processes, but {}", why);
  };
  if (!like.is_local() && experiment.document.at("data").find("device") != nullptr)
    throw refuse("these clients have their data on other machines");
  if (clients.deadline_ms > 0)
    throw refuse("a 'deadline' would then count the time that each waits for a worker");
  if (clients.chunks > 0 || (clients.exchange && clients.exchange->is_sparse()))
    throw refuse("with this 'exchange' each client has state of its own that every step needs");
  std::vector<Device>& devices = experiment.devices;
  const auto first = std::ranges::find(devices, like.name, &Device::name);
  devices.erase(first + count, first + std::ssize(clients.members));
  clients.seats.clear();
  for (Device& device : devices) {
    if (device.group == clients.group)
      device.name =
          clients.seats.emplace_back(fmt::format("{}-worker-{}", clients.group, clients.seats.size()));
  }
  for (const std::string& name : clients.seats) {
    if (std::ranges::count(devices, name, &Device::name) > 1)
      throw workers->fault(Code::value, "there are two devices named '{}'", name);
  }
  clients.has_workers = true;
  clients.get_final_model = false;
}

/// Nothing if the clients can take their means among themselves.
std::optional<std::string> obstacle_to_direct_sums(const Clients& clients) {
  // Each needs several descriptors for each other.
  constexpr size_t kMostLinked = 128;
  if (!clients.exchange)
    return "only the scheme data_parallel sums gradients, and with 'exchange: partial' not even that";
  if (clients.has_workers) return "a worker holds the gradients of only one client at a time";
  if (clients.deadline_ms > 0) return "a 'deadline' could not tell which client holds a sum up";
  if (clients.seats.size() > kMostLinked)
    return fmt::format("at most {} clients can all link to each other", kMostLinked);
  return std::nullopt;
}

void read_sums(Experiment& experiment, Setting& section, Clients& clients) {
  const std::optional<std::string> obstacle = obstacle_to_direct_sums(clients);
  if (const Setting* sums = section.find("sums")) {
    clients.share_means =
        sums->choice({"direct", "orchestrator"}) == "direct" && clients.control == Clients::Control::none;
    if (clients.share_means && obstacle)
      throw sums->fault(Code::value, "the sums cannot be direct, since {}", *obstacle);
    return;
  }
  // The links grow with the square of the clients. They also take memory, and a tab has none of its own.
  constexpr size_t kMostByDefault = 16;
  const Device& like = experiment.device(clients.seats[0]);
  const bool has_owner = experiment.document.at("data").find("device") != nullptr;
  clients.share_means = !obstacle && !has_owner && clients.seats.size() <= kMostByDefault &&
                        like.memory_bytes == 0 && !like.is_browser();
}

void check_pooled_control(Experiment& experiment, const Setting& setting, const Clients& clients) {
  if (clients.are_sites)
    throw setting
        .fault(Code::value,
               "the control 'pooled' needs all samples in one place, but each client has its own files")
        .hint("'scheme: data_parallel' comes closest, since each of its steps takes a batch of every client");
  // Steps and epochs are counted by the largest client, so they mean another amount once all are pooled.
  const bool has_other_length = train_states(experiment, "epochs") || train_states(experiment, "steps") ||
                                experiment.document.find("phases") != nullptr;
  if (clients.rounds == 0 || has_other_length)
    throw setting
        .fault(Code::value,
               "the control 'pooled' trains as much as the method only if 'rounds' alone sets the length")
        .hint("state 'clients.rounds', and leave out 'train.epochs', 'train.steps' and 'phases'");
  if (clients.average_every > 0 && !clients.partition.is_even())
    throw setting
        .fault(Code::value,
               "the control 'pooled' cannot match a round of 'average_every' steps, in which small clients "
               "take fewer")
        .hint("use 'local_epochs', or 'partition: even'");
}

/// A control keeps the data and the budget of training, and drops the method.
void read_control(Experiment& experiment, Setting& section, Clients& clients) {
  const Setting* setting = section.find("control");
  const Names controls = {"none", "pooled", "alone"};
  if (setting == nullptr || setting->choice(controls) == "none") return;
  clients.control =
      static_cast<Clients::Control>(std::ranges::find(controls, setting->text()) - controls.begin());
  clients.scheme = Clients::Scheme::fedavg;
  clients.exchange.reset();
  clients.chunks = clients.buffer = 0;
  clients.divide_batches = false;
  clients.correction = {};
  clients.aggregation = {};
  if (clients.control == Clients::Control::pooled) {
    check_pooled_control(experiment, *setting, clients);
    clients.partition.pools_training = true;
    return;
  }
  clients.get_final_model = false;
  const auto is_stated = [&](const std::string& key) { return train_states(experiment, key); };
  if (experiment.document.find("phases") != nullptr || std::ranges::any_of(kWatchKeys, is_stated))
    throw setting->fault(
        Code::value,
        "the control 'alone' has no common model, so it cannot have phases, early stopping or 'keep_best'");
}

/// Gives the one client that trains as many steps in a round as the chosen clients would take together.
void match_pooled_budget(Experiment& experiment, Clients& clients) {
  const int64_t batch_size = experiment.document.get("train", Setting::map()).get("batch_size", 64).integer();
  const auto count = static_cast<double>(clients.members.size());
  const double chosen = std::max(1.0, std::round(clients.fraction * count));
  const double steps_of_one = clients.average_every > 0
                                  ? static_cast<double>(clients.average_every)
                                  : static_cast<double>(clients.local_epochs * clients.epoch_samples) /
                                        count / static_cast<double>(batch_size);
  clients.average_every = static_cast<int64_t>(std::ceil(chosen * steps_of_one));
}

void deal_unowned(Experiment& experiment, Clients& clients) {
  try {
    std::vector<BySource<Ints>> shares =
        deal_sources({experiment.data(kTraining), experiment.test, experiment.validation}, clients.partition);
    for (size_t index = 0; index < shares.size(); ++index) {
      Client& client = clients.members[index];
      client.rows = std::move(shares[index]);
      for (const Source source : kSources) client.samples.at(source) = std::ssize(client.rows.at(source));
    }
  } catch (const Error& failure) {
    throw failure.at(experiment.document.at("clients").at("partition").where());
  }
}

}  // namespace

void read_clients(Experiment& experiment) {
  Setting* section = experiment.document.find("clients");
  if (section == nullptr) return;
  section->allow({"scheme",     "partition", "rounds",           "local_epochs",     "average_every",
                  "eval_every", "fraction",  "deadline",         "min_clients",      "quorum",
                  "exchange",   "proximal",  "control_variates", "server_optimizer", "aggregate",
                  "buffer",     "control",   "workers",          "final_model",      "sums"});
  const auto scheme = std::ranges::find(kSchemes, section->at("scheme").choice(kSchemes));
  Clients clients{.scheme = static_cast<Clients::Scheme>(scheme - kSchemes.begin()),
                  .group = find_group(experiment, *section)};
  for (const Device& device : experiment.devices) {
    if (device.group == clients.group) clients.members.push_back({clients.seats.emplace_back(device.name)});
  }
  read_round_length(experiment, *section, clients);
  read_participation(*section, clients);
  read_partition(experiment, *section, clients);
  read_exchange(*section, clients);
  read_rule(*section, clients);
  read_control(experiment, *section, clients);
  read_workers(experiment, *section, clients);
  read_sums(experiment, *section, clients);
  experiment.clients = std::move(clients);
}

void deal_to_clients(Experiment& experiment) {
  if (!experiment.clients) return;
  Clients& clients = *experiment.clients;
  // Clients that own their data have already said how many samples they have.
  if (experiment.owned.empty()) deal_unowned(experiment, clients);
  Names idle;
  for (const Client& client : clients.members) {
    for (const Source source : kSources)
      clients.most_samples.at(source) = std::max(clients.most_samples.at(source), client.samples.at(source));
    if (client.samples[kTraining] == 0 && client.is_described) idle.push_back(client.name);
  }
  const SourceLocation& where = experiment.document.at("clients").key_where();
  if (clients.most_samples[kTraining] == 0)
    throw error(Code::data, "no client of '{}' has a training sample", clients.group).at(where);
  const int64_t at_first = experiment.agreement.epoch_samples;
  clients.epoch_samples = at_first > 0 ? at_first : clients.most_samples[kTraining];
  if (clients.control == Clients::Control::pooled) {
    match_pooled_budget(experiment, clients);
  } else if (!idle.empty()) {
    experiment.warnings.push_back(
        {where, fmt::format("no round includes {}, with no training sample", quoted_list(idle, 8))});
  }
}

}  // namespace baton
