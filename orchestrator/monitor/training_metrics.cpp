#include "baton/orchestrator/monitor/training_metrics.h"

#include "baton/engine/base/overloaded.h"

namespace baton {

TrainingMetrics::TrainingMetrics(const Experiment& experiment, int64_t step)
    : experiment_(experiment),
      step_{.step = step},
      step_seconds_({0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100}),
      checkpoint_step_(step) {}

void TrainingMetrics::take(double time_s, const Report& report, const RunStatus& status) {
  skipped_steps_ = status.skipped_steps;
  std::visit(Overloaded{
                 [&](const StepReport& step) {
                   step_ = step;
                   if (step.samples > 0) trained_ = step;
                   samples_ += step.samples;
                   step_seconds_.observe(step.seconds);
                 },
                 [&](const EvaluationReport& result) {
                   for (const auto& [model, scores] : result.models) {
                     auto& figures = scores_[{result.source, model}];
                     figures = scores.figures();
                     figures["loss"] = scores.loss;
                   }
                 },
                 [&](const Planned&) {
                   if (!checkpoint_s_) checkpoint_s_ = time_s;
                 },
                 [&](const RunEvent& event) {
                   if (event.kind != EventKind::checkpoint) return;
                   checkpoint_step_ = event.step.value_or(0);
                   checkpoint_s_ = time_s;
                 },
                 [](const auto&) {},
             },
             report);
}

void TrainingMetrics::describe(double time_s, MetricList& metrics) const {
  const auto add = [&](const std::string& name, const char* help, auto value,
                       const MetricList::Labels& labels = {}) {
    metrics.add(name, help, static_cast<double>(value), labels);
  };
  add("step", "The last training step that is done.", step_.step);
  add("epoch", "The epoch of that step, from 1.", step_.epoch);
  add("progress_ratio", "The share of the steps that is done.",
      static_cast<double>(step_.step) / static_cast<double>(std::max<int64_t>(1, experiment_.steps())));
  add("samples_total", "Samples trained on.", samples_);
  add("skipped_steps_total", "Steps whose gradient was not finite.", skipped_steps_);
  add("emulated", "Whether some devices or links are emulated, so that times are not real.",
      experiment_.is_emulated());
  add("checkpoint_step", "The step of the newest checkpoint on disk.", checkpoint_step_);
  if (checkpoint_s_)
    add("checkpoint_age_seconds", "The time since that checkpoint, or else since training began.",
        time_s - *checkpoint_s_);
  metrics.add("step_duration_seconds", "The time of each training step.", step_seconds_);
  if (experiment_.dp)
    add("privacy_epsilon", "At most the budget that has been spent.",
        step_.epsilon.value_or(experiment_.dp->epsilon_after(step_.step)));
  if (trained_) {
    if (!experiment_.dp) add("loss", "The training loss of the last step.", trained_->loss);
    add("learning_rate", "The learning rate of that step.", trained_->rate);
    add("gradient_norm", "The norm of its gradient, before clipping.", trained_->gradient_norm);
    for (const auto& [term, value] : trained_->terms)
      add("loss_term", "Each term of its loss, without its weight.", value, {{"term", term}});
  }
  for (const auto& [key, figures] : scores_) {
    const std::string source = name_of(key.first);
    for (const auto& [score, value] : figures) {
      if (score == "loss")
        add(source + "_loss", "The loss in the last evaluation.", value, {{"model", key.second}});
      else if (score == "accuracy")
        add(source + "_accuracy_ratio", "The accuracy in the last evaluation.", value,
            {{"model", key.second}});
      else
        add(source + "_score", "Other scores of the last evaluation.", value,
            {{"model", key.second}, {"score", score}});
    }
  }
}

}  // namespace baton
