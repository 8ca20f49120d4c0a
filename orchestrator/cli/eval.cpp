// `baton eval`: a run's model on the test data, as one stage in this process.
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/stage.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/coordinator/feeder.h"
#include "baton/orchestrator/coordinator/ledger.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/telemetry/display.h"
#include "baton/orchestrator/telemetry/run_folder.h"

namespace baton {
namespace {

OrderDone run_order(Stage& stage, const Order& order, const std::vector<TensorValue>& tensors) {
  OrderDone done{order.sequence};
  const auto run = [&](Pass pass, int micro_batch) {
    TensorMap inputs;
    for (const TensorValue& tensor : tensors) {
      if (tensor.micro_batch == micro_batch) inputs[tensor.name] = tensor.value;
    }
    for (const Produced& produced : stage.run({order.graph, order.step, pass, micro_batch}, inputs))
      done.metrics[produced.output.name] = produced.value.at(0);
  };
  run(Pass::prepare, kOncePerStep);
  for (int index = 0; index < stage.graph(order.graph).micro_batches(); ++index) {
    run(Pass::forward, index);
    run(Pass::backward, index);
  }
  run(Pass::finish, kOncePerStep);
  return done;
}

EvaluationReport evaluate_here(const Experiment& experiment) {
  const Model& model = experiment.phases.back().objective.model;
  const Program program(experiment, Mode::evaluation);
  const Deployment deployment =
      deploy(program.segments()[0], {{"here", static_cast<int>(model.operations.size())}});
  const auto backend = make_backend("auto", available_cores());
  Stage stage(*backend, {});
  for (const Graph& graph : deployment.stages[0].graphs) stage.add_graph(graph);
  for (const auto& [name, value] : model.state()) stage.restore(name, value);
  Feeder feeder(program, experiment.phases.back());
  Ledger ledger(program);
  std::vector<Report> reports;
  for (int64_t sequence = 0; sequence < program.size(); ++sequence) {
    const Program::Item item = program.at(sequence);
    Feeder::Feed feed = feeder.feed(item, deployment.stages);
    ledger.issue(0, {"here"}, std::move(feed.counts), feed.samples);
    reports = ledger.record(0, "here", run_order(stage, item.order, feed.tensors));
  }
  return std::get<EvaluationReport>(reports.at(0));
}

}  // namespace

int eval_command(const EvalArguments& arguments) {
  const std::string name = arguments.run.chosen();
  const Experiment experiment = arguments.run.load_with_data(arguments.overrides);
  if (experiment.test.samples() == 0) {
    throw error(Code::data, "the run's experiment has no test data")
        .hint("name some, as in --set 'data.test.arrays={input: /path/x.npy, label: /path/y.npy}'");
  }
  const EvaluationReport report = evaluate_here(experiment);
  if (!report.models.contains(name))
    throw error(Code::data, "the model '{}' has no loss, and the test data no labels that fit its output",
                name);
  const Scores& scores = report.models.at(name);
  if (!arguments.json) {
    fmt::print("{}: {}, on {} samples\n", name, describe(scores), format_count(experiment.test.samples()));
    return 0;
  }
  Json json = {{"model", name}, {"samples", experiment.test.samples()}};
  json.update(to_json(scores));
  fmt::print("{}\n", dump(json, 2));
  return 0;
}

}  // namespace baton
