// `baton eval`: a run's model on the test data, as one stage in this process unless data or weights stayed on
// devices.
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/stage.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/survey.h"
#include "baton/orchestrator/coordinator/feeder.h"
#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/telemetry/display.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {
namespace {

void run_order(Stage& stage, const Order& order, const std::vector<TensorValue>& tensors, Tally& tally) {
  const auto& batch = std::get<RunBatch>(order.work);
  const auto run = [&](Pass pass, int micro_batch) {
    TensorMap inputs;
    for (const TensorValue& tensor : tensors) {
      if (tensor.micro_batch == micro_batch) inputs[tensor.name] = tensor.value;
    }
    for (const Produced& produced :
         stage.run({batch.graph, order.step, pass, micro_batch, batch.first_sample}, inputs)) {
      if (produced.output.kind == OutputKind::metric) tally.sums[produced.output.name] = produced.value.at(0);
      if (produced.output.kind == OutputKind::result)
        tally.answers.push_back({0, 0, micro_batch, produced.output.name, produced.value.clone()});
    }
  };
  run(Pass::prepare, kOncePerStep);
  for (int index = 0; index < stage.graph(batch.graph).micro_batches(); ++index) {
    run(Pass::forward, index);
    run(Pass::backward, index);
  }
  run(Pass::finish, kOncePerStep);
}

EvaluationReport evaluate_here(const Experiment& experiment) {
  const Model& model = experiment.phases.back().objective.model;
  const Program program(experiment, Program::Purpose::evaluation);
  const Deployment deployment =
      deploy(program.segments()[0], {{"here", static_cast<int>(model.operations.size())}});
  const auto backend = make_backend("auto", available_cores());
  Stage stage(*backend, {});
  for (const Graph& graph : deployment.stages[0].graphs) stage.add_graph(graph);
  for (const auto& [name, value] : model.state()) stage.restore(name, value);
  Feeder feeder(program, experiment.phases.back());
  Ledger ledger(program);
  for (int64_t sequence = 0; sequence < program.size(); ++sequence) {
    const Program::Item item = program.at(sequence);
    Feeder::Feed feed = feeder.feed(item, deployment.stages);
    run_order(stage, item.order, feed.tensors, feed.tally);
    ledger.add(sequence, feed.tally);
  }
  return std::get<EvaluationReport>(ledger.close(0, program.size()).at(0));
}

EvaluationReport evaluate_there(const EvalArguments& arguments, const Experiment& experiment) {
  const Program program(experiment, Program::Purpose::evaluation);
  report_custody(program);
  EvaluationReport result;
  run_across_devices(program, arguments.run.folder, arguments.listening,
                     {.start = arguments.run.final_state(experiment)}, [&](const Report& report) {
                       if (const auto* evaluation = std::get_if<EvaluationReport>(&report))
                         result = *evaluation;
                     });
  return result;
}

}  // namespace

int eval_command(const EvalArguments& arguments) {
  const std::string name = arguments.run.chosen();
  Experiment experiment = arguments.run.load_with_data(
      arguments.overrides,
      Survey(arguments.run.folder, Survey::Occasion::evaluation, arguments.listening, stderr).asker());
  if (experiment.test.samples() + experiment.validation.samples() == 0) {
    throw error(Code::data, "the run's experiment has no test data")
        .hint("name some, as in --set 'data.test.arrays={input: /path/x.npy, label: /path/y.npy}'");
  }
  const bool is_whole = experiment.owned.empty() && arguments.run.kept().state.empty();
  if (is_whole) experiment.clients.reset();
  const EvaluationReport report =
      is_whole ? evaluate_here(experiment) : evaluate_there(arguments, experiment);
  if (!report.models.contains(name))
    throw error(Code::data, "the model '{}' has no loss, and the test data no labels that fit its output",
                name);
  const Scores& scores = report.models.at(name);
  if (!arguments.json) {
    fmt::print("{}: {}, on {} samples\n", name, describe(scores, report.source),
               format_count(report.samples));
    print_classes(scores);
    return 0;
  }
  Json json = {{"model", name}, {"samples", report.samples}};
  json["data"] = name_of(report.source);
  json.update(to_json(scores, true));
  fmt::print("{}\n", dump(json, 2));
  return 0;
}

}  // namespace baton
