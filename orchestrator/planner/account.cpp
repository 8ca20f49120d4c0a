#include "baton/orchestrator/planner/account.h"

#include "baton/orchestrator/planner/round_account.h"
#include "baton/protocol/privacy/blinding.h"

namespace baton {
namespace {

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
  SegmentAccount::Holdings holdings;
  for (const Segment& phase : schedule.segments()) {
    for (const Segment* segment : {schedule.filling(*phase.phase), &phase}) {
      if (segment == nullptr) continue;
      const Deployment deployment = deployment_of(*segment);
      const Replication replication = choose_replicas(experiment, *segment->phase, deployment, offers);
      SegmentAccount of_segment(schedule, *segment, deployment, account);
      of_segment.add_loading(replication, holdings);
      of_segment.add_writing();
      if (segment->fills_cache) {
        of_segment.add_filling();
      } else if (experiment.clients) {
        add_rounds(schedule, *segment, of_segment);
      } else {
        of_segment.add_pipeline(replication);
      }
    }
  }
  add_final_model(experiment, account);
  return account;
}

}  // namespace baton
