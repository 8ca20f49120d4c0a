#include "baton/orchestrator/run/audit.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/audit/cuts.h"
#include "baton/orchestrator/monitor/page.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/unfinished.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

void require_local_data(const AuditOptions& options) {
  const Outline outline = options.run.outline(options.overrides);
  if (outline.questions.empty()) return;
  const std::string& owner = outline.questions.begin()->first;
  const auto device = std::ranges::find(outline.devices, owner, &Device::name);
  throw error(Code::usage, "an audit reads the samples, and those of '{}' are on another machine", owner)
      .hint(fmt::format(
          "copy the run folder there, and add --set devices.{}.launch=local --set data.root=FOLDER",
          device == outline.devices.end() || device->group.empty() ? owner : device->group));
}

/// Puts the owners' training samples in place of their types. Of clients it takes as many as are needed.
void read_owned_samples(const Experiment& experiment, int64_t most_samples, Dataset& data) {
  // Reading the experiment has given the same.
  std::vector<Warning> unheard;
  std::optional<ReadData> read;
  std::map<std::string, Field> fields;
  std::set<uint64_t> checksums;
  for (const OwnedBlock& owned : experiment.owned) {
    if (experiment.clients && !fields.empty() && fields.begin()->second.samples() >= most_samples) break;
    // A decoder must not be tested on samples that it knows.
    if (!checksums.insert(owned.checksum).second) continue;
    if (!read || !read->serves(owned.request))
      read.emplace(owned.request,
                   read_request(owned.request, {.locate = std::identity{}, .warnings = unheard}));
    Dataset own = read->share(owned.request)[kTraining];
    if (!owned.rows[kTraining].empty()) own = take_rows(std::move(own), owned.rows[kTraining]);
    if (fields.empty()) data.lengths.clear();
    if (experiment.clients || data.lengths.empty())
      data.lengths.insert(data.lengths.end(), own.lengths.begin(), own.lengths.end());
    for (const Field& field : own.fields) {
      const auto [known, is_new] = fields.try_emplace(field.name, field);
      if (!is_new && experiment.clients) known->second = joined(known->second, field);
    }
  }
  for (Field& field : data.fields) {
    if (fields.contains(field.name)) field = fields.at(field.name);
  }
}

void take_kept_weights(const AuditOptions& options, Model& model) {
  TensorMap given;
  for (const std::filesystem::path& file : options.kept_shares) given.merge(read_safetensors(file).tensors);
  const TensorMap checksums = options.run.kept().state;
  for (auto& [name, weight] : model.weights) {
    const auto kept = checksums.find(StateKey{name, StateKey::Kind::kept}.text());
    if (kept == checksums.end()) continue;
    if (!given.contains(name))
      throw error(Code::usage, "the weight '{}' stayed on its device (keep_weights)", name)
          .hint("add --kept FILE, with the newest file under 'shares' in that device's --state folder");
    if (Checksum().add(given.at(name)).value() != kept->second.values<uint64_t>()[0])
      throw error(Code::data, "the weight '{}' in --kept is not the one that the run ended with", name)
          .hint("take the newest file under 'shares'");
    weight.value = given.at(name);
  }
}

}  // namespace

AuditResult audit_run(const AuditOptions& options, Observer& observer, const StopSource& stop) {
  warn_if_unfinished(options.run, observer);
  const AuditRequest request{.model = options.run.chosen(),
                             .layers = options.layers,
                             .most_samples = options.most_samples,
                             .before_each_batch = [&] { stop.throw_if_requested(); }};
  require_local_data(options);
  Experiment experiment = options.run.load_with_data(options.overrides, cancellable_reading({}, stop));
  Objective& objective = experiment.phases.back().objective;
  take_kept_weights(options, objective.model);
  read_owned_samples(experiment, options.most_samples, objective.data);

  AuditResult result{audit_cuts(experiment, request), options.run.folder / "audit.html"};
  write_text_file(result.report,
                  render_page({{"name", run_name(options.run.folder)}, {"audit", result.figures}}),
                  Readers::owner);
  for (Json& cut : result.figures["cuts"]) {
    for (Json& input : cut["inputs"]) {
      if (input.is_object()) input.erase("examples");
    }
  }
  return result;
}

}  // namespace baton
