#include "simulation/promises.h"

#include <algorithm>

#include "baton/orchestrator/privacy/accountant.h"
#include "simulation/world.h"

namespace baton::test {
namespace {

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(a.moved_to(nullptr).bytes(), b.moved_to(nullptr).bytes());
}

bool are_equal(const TensorMap& a, const TensorMap& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && has_same_bits(x.second, y.second);
  });
}

/// The next phase drops the optimizer's state, perhaps before a busy disk has got the checkpoint.
TensorMap without_what_may_be_dropped(TensorMap state, const Experiment& experiment, int64_t step) {
  const bool ends_a_phase =
      step < experiment.steps() && std::ranges::count(experiment.phases, step, &Phase::last_step) > 0;
  if (ends_a_phase)
    std::erase_if(
        state, [&](const auto& entry) { return !experiment.objective.model.weights.contains(entry.first); });
  return state;
}

/// Runs the round after `start` in a world of its own, which has only these clients and no faults.
Checkpoint run_one_round(Scenario& scenario, const Checkpoint& start, const Names& clients) {
  constexpr double kLongestRoundMs = 60'000;
  // With secure aggregation a checkpoint only names the optimizer's state, which an earlier world has
  // written.
  const std::filesystem::path shares = scenario.sums_securely() ? scenario.folder() / "shares" : "";
  for (const std::string& client : scenario.sums_securely() ? clients : Names{})
    std::filesystem::remove_all(shares / client / "survivors");
  World world(scenario, {.is_steady = true, .shares = shares});
  world.orchestrator.start_unchecked(start);
  for (const Device& device : scenario.outline().devices) {
    if (!scenario.experiment().is_in_group(device.name) || std::ranges::count(clients, device.name) > 0)
      world.agent(device.name).start();
  }
  world.start_clock();
  while (!world.orchestrator.first_checkpoint()) {
    world.timeline.require(world.timeline.now_ms() < kLongestRoundMs, "an undisturbed round does not end");
    world.timeline.step();
  }
  return *world.orchestrator.first_checkpoint();
}

}  // namespace

void Promises::start(int64_t step) {
  timeline_.require(step >= durable_step_,
                    fmt::format("the durable checkpoint of step {} is lost", durable_step_));
  timeline_.require(step <= logged_step_, "a checkpoint is ahead of the log");
  logged_step_ = durable_step_ = step;
  tokens_.clear();  // An answer is not stored, so a new process begins it again.
  std::erase_if(rounds_, [&](const RoundReport& round) { return round.step > step; });
}

void Promises::take_step(const StepReport& step) {
  ++logged_step_;
  timeline_.require(step.step == logged_step_,
                    fmt::format("step {} is reported where {} is due", step.step, logged_step_));
  if (!rounds_.empty() && !rounds_.back().missing.empty()) {
    timeline_.require(durable_step_ >= rounds_.back().step,
                      "training goes on before a round without a client is saved");
  }
  if (learns_) scenario_.truth.losses[step.step] = step.loss;
  if (expects(Scenario::Promise::same_bits))
    timeline_.require(step.loss == scenario_.truth.losses.at(step.step),
                      fmt::format("the loss of step {} differs", step.step));
}

void Promises::take(const Report& report) {
  if (const auto* step = std::get_if<StepReport>(&report)) take_step(*step);
  if (const auto* generated = std::get_if<Generated>(&report)) {
    tokens_.push_back(generated->token);
    timeline_.count("token");
  }
  if (const auto* event = std::get_if<RunEvent>(&report)) {
    timeline_.count(std::string(to_string(event->kind)));
    is_budget_spent_ |= event->kind == EventKind::spent;
  }
  if (const auto* planned = std::get_if<Planned>(&report)) {
    timeline_.count(planned->fills_cache ? "cache fill" : "planned");
    ++plans_;
  }
  if (const auto* verdict = std::get_if<Verdict>(&report))
    timeline_.count("stopped_early", verdict->stopped_early ? 1 : 0);
  if (const auto* round = std::get_if<RoundReport>(&report)) {
    timeline_.require(round->round == std::ssize(rounds_) + 1,
                      fmt::format("round {} is out of turn", round->round));
    // A private round draws each client by itself, and so may have none.
    const Experiment& experiment = scenario_.experiment();
    timeline_.require(experiment.dp || std::ssize(round->clients) >= experiment.clients->needed(),
                      "a round has too few clients");
    timeline_.count("round without a client", round->missing.empty() ? 0 : 1);
    rounds_.push_back(*round);
  }
}

const TensorMap& Promises::state_after_rounds(int64_t step) {
  std::vector<Names> history;
  const Checkpoint* state = &scenario_.after_rounds[history];
  for (const RoundReport& round : rounds_) {
    if (round.step > step) break;
    history.push_back(keys_of(round.clients));
    if (!scenario_.after_rounds.contains(history))
      scenario_.after_rounds[history] = run_one_round(scenario_, *state, history.back());
    state = &scenario_.after_rounds.at(history);
  }
  timeline_.require(state->step == step, fmt::format("no logged round ends with step {}", step));
  return state->state;
}

void Promises::check(const Checkpoint& checkpoint) {
  const std::string wrong = fmt::format("the checkpoint of step {} is wrong", checkpoint.step);
  const TensorMap state =
      without_what_may_be_dropped(checkpoint.state, scenario_.experiment(), checkpoint.step);
  std::map<int64_t, TensorMap>& known = scenario_.truth.checkpoints;
  // Which steps have checkpoints depends on the timing, so the truth may lack this one. It then stands for
  // the truth itself, as far as later runs go: if it is wrong, those differ from it.
  if (learns_ || expects(Scenario::Promise::same_bits))
    timeline_.require(are_equal(state, known.try_emplace(checkpoint.step, state).first->second), wrong);
  if (expects(Scenario::Promise::same_bits_as_its_clients))
    timeline_.require(are_equal(checkpoint.state, state_after_rounds(checkpoint.step)), wrong);
}

void Promises::check(const Order& order, const DrawRecord& stored) {
  const std::optional<DifferentialPrivacy>& dp = scenario_.experiment().dp;
  const auto* batch = std::get_if<RunBatch>(&order.work);
  if (!dp || !dp->is_of_samples() || batch == nullptr || !batch->update) return;
  const auto [step, plan] = draws_.try_emplace(batch->draw, std::array{order.step, plans_}).first->second;
  timeline_.require(step == order.step && (plan == plans_ || dp->why_replays_differ.empty()),
                    "the same noise is added to a gradient that may differ");
  releases_.emplace(dp->releases_until(order.step), batch->draw - order.step);
  timeline_.require(std::ssize(releases_) <= stored.reserved, "a draw is ordered before the disk has it");
}

void Promises::check(const Outcome& outcome) {
  if (const std::optional<DifferentialPrivacy>& dp = scenario_.experiment().dp; dp && dp->is_of_samples()) {
    const double spent = dp->cost_of(std::ssize(releases_));
    const double stated = outcome.surcharge ? outcome.surcharge->epsilon : dp->epsilon_after(logged_step_);
    timeline_.require(spent <= stated && stated <= dp->budget.value_or(INFINITY), "the budget is not kept");
    if (is_budget_spent_) return;
  }
  Truth& truth = scenario_.truth;
  if (learns_) {
    truth.weights = outcome.weights;
    truth.last_step = logged_step_;
    truth.tokens = tokens_;
  }
  timeline_.require(tokens_ == truth.tokens, "the generated tokens differ");
  timeline_.require(logged_step_ == truth.last_step, "steps are missing from the log");
  if (expects(Scenario::Promise::same_bits))
    timeline_.require(are_equal(outcome.weights, truth.weights), "the final weights differ");
  if (expects(Scenario::Promise::same_bits_as_its_clients))
    timeline_.require(are_equal(outcome.weights, state_after_rounds(logged_step_)),
                      "the final weights differ");
}

}  // namespace baton::test
