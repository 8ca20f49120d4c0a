#include "baton/agent/worker/permissions.h"

#include <algorithm>

#include "baton/engine/base/units.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/model/objective.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

constexpr const char* kToOrchestrator = "send to the orchestrator";

std::string to_device(const std::string& device) { return fmt::format("send to '{}'", device); }

void add_for_stage(const Plan& plan, int stage, const std::string& what, Permissions& sent) {
  const Names& devices = plan.replicas.at(stage).devices;
  const auto own = std::ranges::find(plan.stages, stage, &StageProgram::index);
  for (int replica = 0; replica < std::ssize(devices); ++replica) {
    if (own == plan.stages.end() || own->replica != replica) sent[to_device(devices[replica])].insert(what);
  }
}

bool runs_only_here(const Plan& plan, int stage) {
  return std::ranges::count(plan.stages, stage, &StageProgram::index) > 0 &&
         !plan.replicas.at(stage).are_several();
}

/// Another cut gives other words, even where its tensors are as large.
std::string cut_in_words(const Graph& graph, const Output& output) {
  const std::optional<CutName> cut = CutName::parse(output.name);
  if (cut && cut->kind == CutName::Kind::norms) return "the norm of each sample's gradient";
  if (cut && cut->kind != CutName::Kind::activation && cut->kind != CutName::Kind::derived &&
      cut->kind != CutName::Kind::error)
    return "weights that its stages share with others, or their gradients";
  const TensorInfo& tensor = graph.tensors[output.tensor];
  const auto gives_it = [&](const Node& node) { return std::ranges::count(node.outputs, output.tensor) > 0; };
  const auto source = std::ranges::find_if(graph.nodes, gives_it);
  const int64_t samples = tensor.lane < 0 ? graph.samples() : graph.lanes.at(tensor.lane).samples;
  const int64_t values = tensor.type.elements();
  const std::string size = values % samples == 0 ? format_count(values / samples) + " for each sample"
                                                 : format_count(values) + " for each batch";
  const std::string place = source == graph.nodes.end() ? fmt::format("'{}' as it is", tensor.name)
                                                        : fmt::format("operation {}", source->position + 1);
  if (cut && cut->kind == CutName::Kind::error) return fmt::format("gradients from {} ({})", place, size);
  const bool needs_no_weight = cut && cut->kind == CutName::Kind::derived;
  return fmt::format("{} from {} ({})",
                     needs_no_weight ? "values that no weight has changed," : "activations", place, size);
}

void add_outputs(const Plan& plan, const Graph& graph, Permissions& sent) {
  const bool keeps_answers = plan.feeding && plan.feeding->answers;
  for (const Output& output : graph.outputs) {
    if (output.kind == OutputKind::metric)
      sent[kToOrchestrator].insert("each batch's summed losses and scores");
    if (output.kind == OutputKind::send && !runs_only_here(plan, output.stage))
      add_for_stage(plan, output.stage, cut_in_words(graph, output), sent);
    if (output.kind != OutputKind::result || keeps_answers) continue;
    sent[kToOrchestrator].insert(plan.counted.contains(output.name)
                                     ? "counts of its answers in an evaluation, by label and by score"
                                     : fmt::format("the output '{}' for each sample", output.name));
  }
}

void add_state(const Plan& plan, const StageProgram& stage, Permissions& sent) {
  int64_t values = 0;
  for (const Output& output : stage.graphs.at(0).outputs) {
    if (output.updates_state()) values += stage.graphs[0].type(output.tensor).elements();
  }
  if (values == 0) return;
  sent[kToOrchestrator].insert("the norm of each step's gradient");
  for (const int other : plan.updating_stages) {
    if (!runs_only_here(plan, other)) add_for_stage(plan, other, "the norm of each weight's gradient", sent);
  }
  if (std::ranges::count(plan.start.keeping_stages, stage.index) > 0) {
    sent[kToOrchestrator].insert("checksums of its weights");
    return;
  }
  if (plan.sums_securely && std::holds_alternative<ClientRole>(plan.role)) {
    sent[kToOrchestrator].insert(
        fmt::format("{} trained weights, masked for a secure sum", format_count(values)));
    return;
  }
  // A yes to private training is none to plain training.
  std::string noise = plan.gradient_noise > 0
                          ? fmt::format(", from gradients with noise of {:.3g}", plan.gradient_noise)
                          : "";
  if (plan.feeding && !plan.feeding->given_secret.empty()) noise += " that the orchestrator knows";
  const std::string weights =
      fmt::format("{} trained weights with their optimizer state{}", format_count(values), noise);
  sent[kToOrchestrator].insert(weights);
  if (plan.exchange() && !plan.shares_means())
    sent[kToOrchestrator].insert("the gradients of those weights at each step");
  if (plan.shares_means() && plan.exchange().value().is_sparse())
    sent[kToOrchestrator].insert("what it has held back of the gradients of those weights, after each round");
  if (plan.shares_means())
    sent["send to the other clients"].insert(
        fmt::format("the gradients of {} trained weights at each step", format_count(values)));
  const auto* pipeline = std::get_if<PipelineRole>(&plan.role);
  if (pipeline != nullptr && !pipeline->replica_to.empty())
    sent[to_device(pipeline->replica_to)].insert(weights);
}

void add_fed(const Plan& plan, const Feeding& feeding, Permissions& sent) {
  if (!feeding.terms.empty()) sent[kToOrchestrator].insert("each batch's number of labels");
  for (const Route& route : feeding.routes) {
    if (runs_only_here(plan, route.stage)) continue;
    if (route.name == kLotInput) {
      add_for_stage(plan, route.stage, "the size of each lot, and the key of its noise", sent);
      continue;
    }
    const auto is_its_scale = [&](const auto& term) { return scale_input(term.second) == route.name; };
    add_for_stage(plan, route.stage,
                  std::ranges::any_of(feeding.terms, is_its_scale)
                      ? "each batch's number of labels"
                      : fmt::format("the field '{}' of each sample, as it is", route.name),
                  sent);
  }
}

}  // namespace

Permissions told_by(const Describe& request) {
  std::set<std::string> told = {"the shapes and checksums of its fields"};
  if (request.surveys)
    told.insert(fmt::format(
        "the names of its columns, categories and classes, and each column's count, mean and spread{}",
        request.sum ? ", masked for a secure sum" : ""));
  if (request.block.contains("id"))
    told.insert(tells_spelled_ids(request) ? "the id of each new sample" : "each id, blinded");
  const auto names_text = [](const auto& entry) { return entry.first.starts_with("train\ntext"); };
  const bool has_sentences =
      request.block.contains("train\ncsv") && std::ranges::any_of(request.block, names_text);
  if (request.block.contains("train\nchat") || has_sentences) told.insert("each sample's number of tokens");
  return {{kToOrchestrator, told}};
}

Permissions sent_by(const Plan& plan) {
  Permissions sent;
  for (const StageProgram& stage : plan.stages) {
    for (const Graph& graph : stage.graphs) add_outputs(plan, graph, sent);
    add_state(plan, stage, sent);
    if (plan.replicas.at(stage.index).are_several())
      add_for_stage(plan, stage.index, "its gradients, statistics and losses at each step", sent);
  }
  if (plan.feeding) add_fed(plan, *plan.feeding, sent);
  return sent;
}

}  // namespace baton
