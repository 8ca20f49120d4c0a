#include "baton/orchestrator/run/evaluate.h"

#include <nlohmann/json.hpp>

#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/stage.h"
#include "baton/orchestrator/launch/descriptions.h"
#include "baton/orchestrator/records/summary.h"
#include "baton/orchestrator/run/feeder.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/unfinished.h"

namespace baton {
namespace {

/// Runs all passes of one batch, and adds what they give to its tally.
void run_batch(Stage& stage, const RunSchedule::Item& item, work::Batch& batch) {
  const RunBatch& work = item.work();
  const auto run = [&](Pass pass, int micro_batch) {
    TensorMap inputs;
    for (const TensorValue& tensor : batch.tensors) {
      if (tensor.micro_batch == micro_batch) inputs[tensor.name] = tensor.value;
    }
    const TaskCall call{.graph = work.graph,
                        .step = item.order.step,
                        .pass = pass,
                        .micro_batch = micro_batch,
                        .first_sample = work.first_sample};
    for (const Produced& produced : stage.run(call, inputs)) {
      const Output& output = produced.output;
      if (output.kind == OutputKind::metric) batch.tally.sums[output.name] = produced.value.at(0);
      if (output.kind == OutputKind::result)
        batch.tally.answers.push_back(
            {.micro_batch = micro_batch, .name = output.name, .value = produced.value.clone()});
    }
  };
  run(Pass::prepare, kOncePerStep);
  for (int index = 0; index < stage.graph(work.graph).micro_batches(); ++index) {
    run(Pass::forward, index);
    // Loss terms are computed in the backward pass, in evaluation too.
    run(Pass::backward, index);
  }
  run(Pass::finish, kOncePerStep);
}

EvaluationReport evaluate_here(Experiment experiment, const StopSource& stop) {
  // Without owners, all clients' test samples are here.
  experiment.clients.reset();
  Model& model = experiment.phases.back().objective.model;
  load_weights_if_room(model);
  const RunSchedule schedule(experiment, RunSchedule::Purpose::evaluation);
  const Deployment deployment =
      deploy(schedule.segments()[0], {{"here", static_cast<int>(model.operations.size())}});
  const auto backend = make_backend("auto", available_cores());
  Stage stage(*backend, {.fetched = references_among(model.state())});
  for (const Graph& graph : deployment.stages[0].graphs) stage.add_graph(graph);
  for (const auto& [name, value] : model.state()) stage.restore(name, value);

  Feeder feeder(schedule, experiment.phases.back());
  Progress progress(schedule);
  for (int64_t index = 0; index < schedule.size(); ++index) {
    stop.throw_if_requested();
    const RunSchedule::Item item = schedule.at(index);
    work::Batch batch = feeder.load(item, deployment.stages);
    run_batch(stage, item, batch);
    progress.add(index, batch.tally);
  }
  return std::get<EvaluationReport>(progress.close(0, schedule.size()).at(0));
}

Experiment read_with_test_data(const EvaluationOptions& options, const Descriptions& descriptions,
                               const StopSource& stop) {
  ReadOptions reading = cancellable_reading(descriptions, stop);
  reading.supplies = options.supplies;
  Experiment experiment = options.run.load_with_data(options.overrides, reading);
  if (experiment.test.samples() + experiment.validation.samples() > 0) return experiment;
  throw error(Code::data, "the run's experiment has no test data")
      .hint("name some, as in --set 'data.test.arrays={input: /path/x.npy, label: /path/y.npy}'");
}

EvaluationReport evaluate_anywhere(const EvaluationOptions& options, Observer& observer,
                                   const StopSource& stop) {
  const TrainedRun& run = options.run;
  Outline outline = run.outline(options.overrides);
  const Descriptions stored = take_stored_descriptions(run.folder, outline);
  std::optional<Experiment> experiment;
  if (outline.questions.empty()) experiment = read_with_test_data(options, stored, stop);
  // Answers are written by orders to agents.
  const bool is_all_here = experiment && experiment->owned.empty() && run.kept().state.empty() &&
                           !experiment->phases.back().teacher_writer;
  if (is_all_here) return evaluate_here(*std::move(experiment), stop);

  EvaluationReport result;
  const auto prepare = [&](Descriptions descriptions, Observer& told) {
    descriptions.insert(stored.begin(), stored.end());
    if (!experiment) experiment = read_with_test_data(options, descriptions, stop);
    const auto scheduled =
        std::make_shared<ScheduledExperiment>(*std::move(experiment), RunSchedule::Purpose::evaluation, told);
    return SessionStart{scheduled, run.final_state(scheduled->experiment)};
  };
  const auto record = [&](double /*time_s*/, const Report& report) {
    if (const auto* evaluation = std::get_if<EvaluationReport>(&report)) result = *evaluation;
  };
  run_on_devices(std::move(outline), run.folder, options.listening, {},
                 {.prepare = prepare, .record = record}, observer, stop);
  return result;
}

}  // namespace

Json to_json(const Evaluation& evaluation) {
  Json result = {
      {"model", evaluation.model}, {"samples", evaluation.samples}, {"data", name_of(evaluation.source)}};
  if (!evaluation.missing_clients.empty()) result["without"] = evaluation.missing_clients;
  result.update(to_json(evaluation.scores, true));
  return result;
}

Evaluation evaluate_run(const EvaluationOptions& options, Observer& observer, const StopSource& stop) {
  warn_if_unfinished(options.run, observer);
  const std::string name = options.run.chosen();
  const EvaluationReport report = evaluate_anywhere(options, observer, stop);
  if (!report.models.contains(name))
    throw error(Code::data, "the model '{}' has no loss, and the test data no labels that fit its output",
                name);
  return {.model = name,
          .scores = report.models.at(name),
          .samples = report.samples,
          .source = report.source,
          .missing_clients = report.missing_clients};
}

}  // namespace baton
