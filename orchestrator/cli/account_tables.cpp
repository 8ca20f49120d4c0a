#include "baton/orchestrator/cli/account_tables.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/records/summary.h"

namespace baton {
namespace {

struct AccountRow {
  Volume volume;
  /// The tensors of state that the row stands for.
  std::set<std::string> names;
};

/// The clients count as one party, and a model's many tensors as one row.
std::map<Passage, AccountRow> gather_rows(const Experiment& experiment, const Account& account) {
  const auto party_of = [&](const std::string& label) {
    return experiment.is_in_group(label) ? experiment.clients->group : label;
  };
  std::map<Passage, AccountRow> rows;
  for (const auto& [passage, volume] : account.passages) {
    const bool is_state = experiment.objective.model.weights.contains(passage.cargo.name);
    AccountRow& row = rows[{party_of(passage.from),
                            party_of(passage.to),
                            passage.occasion,
                            {passage.cargo.kind, is_state ? "" : passage.cargo.name}}];
    if (is_state) row.names.insert(passage.cargo.name);
    row.volume.tensors += volume.tensors;
    row.volume.bytes += volume.bytes;
    row.volume.bytes_by_checkpoint += volume.bytes_by_checkpoint;
    row.volume.is_bound |= volume.is_bound;
    if (row.volume.type.empty()) row.volume.type = volume.type;
  }
  return rows;
}

Names cells_of(const Passage& passage, const AccountRow& row) {
  const Volume& volume = row.volume;
  std::string size = (volume.is_bound ? "up to " : "") + format_bytes(volume.bytes);
  if (volume.bytes == 0 && passage.occasion == Occasion::describing) size = "not known";
  return {passage.to,
          std::string(to_string(passage.occasion)),
          passage.cargo.kind + (passage.cargo.name.empty() ? "" : " " + passage.cargo.name),
          format_count(std::llround(volume.tensors)),
          size,
          row.names.empty() ? volume.type : "of " + quoted_list({row.names.begin(), row.names.end()}, 2)};
}

/// As the key `placement` of an experiment would state it.
Json placement_as_written(const Experiment& experiment, const Placement& placement) {
  const std::vector<Part>& parts = experiment.objective.parts;
  Json entries = Json::array();
  for (const Part& part : parts) {
    for (const PlacedStage& stage : placement) {
      if (stage.end <= part.begin) continue;
      Json& entry = entries.emplace_back(Json{{"device", stage.device}});
      if (!stage.others.empty()) entry["devices"] = stage.devices();
      if (parts.size() > 1) entry["model"] = part.name;
      if (stage.end >= part.end()) break;
      entry["until"] =
          std::ranges::lower_bound(part.model.layers, stage.end - part.begin, {}, &Layer::end)->name;
    }
  }
  return entries;
}

}  // namespace

bool placement_is_open(const Experiment& experiment) {
  return experiment.placement.empty() && experiment.devices.size() > 1;
}

void print_account(const Experiment& experiment, const Placement& placement, const Account& account) {
  std::map<std::string, std::vector<Names>> tables;
  std::map<std::string, double> sent;
  double total = 0;
  double by_checkpoint = 0;
  for (const auto& [passage, row] : gather_rows(experiment, account)) {
    tables.try_emplace(passage.from, std::vector<Names>{{"to", "when", "what", "tensors", "size", ""}})
        .first->second.push_back(cells_of(passage, row));
    sent[passage.from] += row.volume.bytes;
    total += row.volume.bytes;
    by_checkpoint += row.volume.bytes_by_checkpoint;
  }
  fmt::print(
      "\nWhat crosses each link in the whole run, {} in all (feature maps travel with channels last):\n",
      format_bytes(total));
  for (const auto& [party, rows] : tables) {
    std::string subject =
        party == kOrchestratorLabel ? "The orchestrator sends" : fmt::format("'{}' sends", party);
    if (experiment.clients && party == experiment.clients->group)
      subject =
          fmt::format("The {} clients of '{}' together send", experiment.clients->members.size(), party);
    fmt::print("\n{} {}:\n", subject, format_bytes(sent.at(party)));
    print_table("lllrrl", rows);
  }
  fmt::print("\nThat counts {} checkpoint(s).", format_count(account.certain_checkpoints));
  if (by_checkpoint > 0)
    fmt::print(
        " Each further one adds {}; they are taken as their measured cost allows, unless "
        "recovery.checkpoint_every fixes them.",
        format_bytes(by_checkpoint));
  fmt::print(
      "\nBeside these tensors, each device reports {}its scores and the norms of its gradients. An "
      "owner also tells the shapes and checksums of its fields. A recovery sends weights and steps again.\n",
      experiment.dp && experiment.dp->is_of_samples() ? "" : "its share of the loss, ");
  if (placement_is_open(experiment))
    fmt::print(
        "\nThe run chooses its placement from what it measures, so other devices may get these layers, and "
        "with them these tensors. To make this account the run's, add to the experiment:\n  placement: {}\n",
        placement_as_written(experiment, placement).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string account_as_json(const Experiment& experiment, const Placement& placement,
                            const Account& account) {
  std::map<std::pair<std::string, std::string>, Json> links;
  for (const auto& [passage, volume] : account.passages) {
    Json entry = {{"kind", passage.cargo.kind}};
    if (!passage.cargo.name.empty()) entry["name"] = passage.cargo.name;
    entry.update({{"when", to_string(passage.occasion)},
                  {"count", std::llround(volume.tensors)},
                  {"bytes", std::llround(volume.bytes)},
                  {"bytes_by_checkpoint", std::llround(volume.bytes_by_checkpoint)},
                  {"is_bound", volume.is_bound}});
    links[{passage.from, passage.to}].push_back(std::move(entry));
  }
  Json json = {{"checkpoints", account.certain_checkpoints}, {"links", Json::array()}};
  if (placement_is_open(experiment)) json["assumed_placement"] = placement_as_written(experiment, placement);
  if (experiment.dp)
    json["privacy"] = privacy_json(*experiment.dp, experiment.dp->epsilon_after(experiment.steps()));
  for (const auto& [ends, tensors] : links) {
    int64_t bytes = 0;
    for (const Json& entry : tensors) bytes += entry.at("bytes").get<int64_t>();
    json["links"].push_back(
        {{"from", ends.first}, {"to", ends.second}, {"bytes", bytes}, {"tensors", tensors}});
  }
  return dump(json, 1);
}

}  // namespace baton
