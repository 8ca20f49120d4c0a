#include "baton/orchestrator/cli/privacy_statement.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace baton {
namespace {

/// What a kind of tensor tells its receiver. Empty for one that tells nothing of any data.
std::string lesson_of(const Experiment& experiment, const Passage& passage) {
  static const std::map<std::string, std::string> lessons = {
      {"activation", "each sample's activations, from which its input can often be rebuilt"},
      {"external error", "each sample's gradient at the cut, which often gives its label away"},
      {"sample norms", "the norm of each sample's gradient"},
      {"lot and noise key", "the size of each lot, and the key with which its noise could be removed"},
      {"statistics",
       "the names of columns, classes and categories, and each column's count, mean and spread"},
      {"masked statistics",
       "the names of columns, classes and categories, and the statistics of all clients together"},
      {"masked weights", "the mean of the clients' weights in each round, and no single client's"},
      {"secure sum", "which clients have taken part in each round"},
      {"turn check", "whether each client's weights are finite"},
      {"lengths", "each sample's number of tokens"},
      {"loss scale", "each batch's number of labels"},
      {"cached target", "the teacher's outputs for each sample"},
      {"counts of answers", "counts of the answers on the test data, by label and by score"},
      {"answers", "the answer and the label of each test sample"},
      {"gradient", "each step's gradients"},
      {"partial sums", "gradients and running statistics of a few micro-batches at a time"},
      {"total sums", "each step's gradients"},
      {"shared gradient", "each step's gradient of the weights that they share"},
      {"optimizer state", "the optimizer's state, which is made of gradients"},
      {"control variate", "control variates, which are mean gradients"},
      {"writing", "the tokens of the answers that are written"},
      {"checksum", "checksums of the weights that it keeps"},
      {"final model", "the final model"}};
  const Cargo& cargo = passage.cargo;
  const bool is_from_orchestrator = passage.from == kOrchestratorLabel;
  if (cargo.kind == "field") return fmt::format("the field '{}' of each sample, as it is", cargo.name);
  if (cargo.kind == "ids")
    return is_from_orchestrator
               ? "how many ids the others have, and which of its own they all have"
               : "how many ids it has, and which of its rows match another party's, but no id";
  if (is_from_orchestrator && passage.occasion == Occasion::loading) return "";
  // Such a number is keyed, so it confirms no guess.
  if (cargo.kind == "checksum" && passage.occasion == Occasion::averaging) return "";
  if (cargo.kind == "weights" || cargo.kind == "shared weights")
    return experiment.is_in_group(passage.from) ? "each client's own trained weights" : "trained weights";
  if (cargo.kind == "partial sums" && experiment.is_in_group(passage.from))
    return "a slice of each client's own gradients and running statistics at each step";
  if (cargo.kind == "preparation") return experiment.clients ? "the statistics of all clients together" : "";
  const auto lesson = lessons.find(cargo.kind);
  return lesson == lessons.end() ? cargo.kind : lesson->second;
}

void print_guarantee(const Experiment& experiment, const DifferentialPrivacy& dp) {
  fmt::print(
      "\nDifferential privacy gives each training {} epsilon {:.4g} at delta {:g}, with a noise multiplier "
      "of "
      "{:g} and a clip of {:g}.\n",
      dp.is_of_samples() ? "sample" : "client", dp.epsilon_after(experiment.steps()), dp.delta,
      dp.noise_multiplier, dp.clip);
  fmt::print(
      "  It covers the {}, against whoever gets them.\n",
      dp.is_of_samples() ? "weights and optimizer state of every step" : "common weights of every round");
  const auto is_here = [&](const OwnedBlock& block) { return experiment.host_of(block.device).is_local(); };
  if (dp.is_of_samples() && !experiment.owned.empty() && std::ranges::none_of(experiment.owned, is_here)) {
    fmt::print(
        "  It does not hold against a device with a stage, nor for what the owner tells of its fields.\n");
  } else {
    fmt::print(
        "  It does not hold against the orchestrator, a {} with a stage, or whoever has the run's folder.\n",
        dp.is_of_samples() ? "device" : "server");
  }
  fmt::print("  The training loss is withheld.\n");
  for (const Source source : {kTest, kValidation}) {
    if (experiment.data(source).samples() == 0) continue;
    fmt::print(
        "  Scores of the {} data are {}.\n", name_of(source),
        experiment.withholds_scores.at(source) ? "withheld" : "released, and that data is not covered");
  }
  fmt::print(
      "  Not covered: the number of samples, and that a step is skipped because its gradient is not "
      "finite.\n");
  if (!dp.why_replays_differ.empty())
    fmt::print("  Steps that a crash undoes are charged again, since {}.\n", dp.why_replays_differ);
}

void print_secure_sums(const Experiment& experiment) {
  const Clients& clients = *experiment.clients;
  fmt::print(
      "\nSecure aggregation unmasks only sums over at least {} clients, and each round for one set of them.\n"
      "  It trusts the orchestrator to hand out the clients' true keys.\n"
      "  Not covered: each client's number of samples, losses, gradient norms and scores.\n",
      clients.secure_threshold);
  if (!std::ranges::all_of(experiment.placement, &PlacedStage::on_clients))
    fmt::print("  It hides nothing from a server with a stage.\n");
  const auto is_local_server = [&](const PlacedStage& stage) {
    return !stage.on_clients && experiment.device(stage.device).is_local();
  };
  if (clients.average_all() && std::ranges::any_of(experiment.placement, is_local_server))
    fmt::print(
        "  The server runs on this machine, and keeps each client's optimizer state in the run's folder.\n");
  if (experiment.owned.empty())
    fmt::print("  The orchestrator has the clients' data itself, and could work out each one's weights.\n");
  if (experiment.device(clients.seats[0]).is_local())
    fmt::print("  These clients run on this machine, and keep their keys and state in the run's folder.\n");
}

}  // namespace

void print_privacy_statement(const Experiment& experiment, const Account& account) {
  const bool sums_securely = experiment.clients && experiment.clients->sums_securely();
  if (experiment.owned.empty() && !experiment.dp && !sums_securely) return;
  const auto party_of = [&](const std::string& label) -> std::string {
    if (label == kOrchestratorLabel) return "the orchestrator";
    return fmt::format("'{}'", experiment.is_in_group(label) ? experiment.clients->group : label);
  };
  // By receiver, and then by sender.
  std::map<std::string, std::map<std::string, std::set<std::string>>> lessons;
  for (const auto& [passage, volume] : account.passages) {
    if (std::string lesson = lesson_of(experiment, passage); !lesson.empty())
      lessons[party_of(passage.to)][party_of(passage.from)].insert(std::move(lesson));
  }
  for (const OwnedBlock& owned : experiment.owned) {
    std::set<std::string>& told = lessons[party_of(kOrchestratorLabel)][party_of(owned.holder)];
    told.insert("the names, shapes and checksums of its fields");
    if (!experiment.dp || !experiment.dp->is_of_samples())
      told.insert("each batch's summed losses and gradient norm");
  }
  for (const Device& device : experiment.devices) {
    if (device.is_browser() && !experiment.dp)
      lessons[party_of(device.name)][party_of(kOrchestratorLabel)].insert(
          "the run's training loss, for its page");
  }
  fmt::print("\nWhat each party learns, if all follow the protocol and none tells another what it knows:\n");
  for (const auto& [receiver, by_sender] : lessons) {
    fmt::print("\nFor {}:\n", receiver);
    for (const auto& [sender, own] : by_sender)
      fmt::print("  from {}\n    {}\n", sender, fmt::join(own, "\n    "));
  }
  for (const OwnedBlock& owned : experiment.owned) {
    if (!experiment.host_of(owned.device).is_local()) continue;
    fmt::print("\nThe files of '{}' are on this machine, so the orchestrator reads them too.\n",
               owned.holder);
    if (experiment.clients) break;
  }
  if (sums_securely) print_secure_sums(experiment);
  if (experiment.dp) print_guarantee(experiment, *experiment.dp);
}

}  // namespace baton
