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
  const std::string type = setting.type({"own", "even", "dirichlet"});
  setting.allow(type == "dirichlet" ? Names{"type", "alpha"} : Names{"type"});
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
      .seed = experiment.seed};
  clients.divide_batches =
      clients.scheme == Clients::Scheme::data_parallel && type == "even" && owner == nullptr;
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

}  // namespace

void read_clients(Experiment& experiment) {
  Setting* section = experiment.document.find("clients");
  if (section == nullptr) return;
  section->allow({"scheme", "partition", "average_every", "fraction", "deadline", "min_clients", "exchange"});
  const auto scheme = std::ranges::find(kSchemes, section->at("scheme").choice(kSchemes));
  Clients clients{.scheme = static_cast<Clients::Scheme>(scheme - kSchemes.begin()),
                  .group = find_group(experiment, *section)};
  for (const Device& device : experiment.devices) {
    if (device.group == clients.group) clients.members.push_back({device.name});
  }
  const Setting& every = section->get("average_every", "epoch");
  try {
    if (every.text() != "epoch") clients.average_every = every.integer();
  } catch (const Error& failure) {
    throw Error(failure.code(), failure.what()).at(every.where()).hint("write 'epoch', or a number of steps");
  }
  clients.fraction = section->get("fraction", 1).number({0, 1, true});
  const Setting& least = section->get("min_clients", 1);
  clients.min_clients = least.integer();
  const int64_t chosen =
      std::max<int64_t>(1, std::llround(clients.fraction * static_cast<double>(clients.members.size())));
  if (clients.min_clients > chosen)
    throw least.fault(Code::value, "'min_clients' is {}, but a round has only {} of the group '{}'",
                      clients.min_clients, chosen, clients.group);
  if (const Setting* deadline = section->find("deadline")) {
    clients.deadline_ms = deadline->duration_ms();
    if (clients.deadline_ms == 0)
      throw deadline->fault(Code::value, "'deadline' must be at least 1ms; leave it out for none");
  }
  read_partition(experiment, *section, clients);
  read_exchange(*section, clients);
  experiment.clients = std::move(clients);
}

void deal_to_clients(Experiment& experiment) {
  if (!experiment.clients) return;
  Clients& clients = *experiment.clients;
  for (const Source source : kSources) {
    // Clients that own their data have already said how many samples they have.
    if (!experiment.owned.empty()) break;
    try {
      std::vector<Ints> shares =
          deal_rows(experiment.data(source),
                    source == kTraining ? clients.partition : Partition{clients.partition.clients});
      for (size_t index = 0; index < shares.size(); ++index) {
        clients.members[index].samples.at(source) = std::ssize(shares[index]);
        clients.members[index].rows.at(source) = std::move(shares[index]);
      }
    } catch (const Error& failure) {
      throw failure.at(experiment.document.at("clients").at("partition").where());
    }
  }
  const SourceLocation& where = experiment.document.at("clients").key_where();
  if (clients.most_samples(kTraining) == 0)
    throw error(Code::data, "no client of '{}' has a training sample", clients.group).at(where);
  Names idle;
  for (const Client& client : clients.members) {
    if (client.samples[kTraining] == 0) idle.push_back(client.name);
  }
  if (!idle.empty())
    experiment.warnings.push_back(
        {where, fmt::format("no round includes {}, with no training sample", quoted_list(idle))});
}

}  // namespace baton
