#include "baton/orchestrator/coordinator/modes/step_mean.h"

#include <algorithm>
#include <cmath>

#include "baton/protocol/contracts/mean_layout.h"

namespace baton {
namespace {

int64_t bytes_of(const std::vector<TensorValue>& tensors) {
  size_t bytes = 0;
  for (const TensorValue& tensor : tensors) bytes += tensor.value.type().bytes();
  return static_cast<int64_t>(bytes);
}

}  // namespace

StepMean::StepMean(const ModeContext& context, const ClientStates& states, const std::list<Turn>& turns,
                   int64_t item, double factor)
    : context_(context), states_(states), factor_(factor) {
  std::ranges::transform(turns, std::back_inserter(clients_), &Turn::client);
  if (context.run.experiment().clients->share_means) {
    order_clients(turns, item);
  } else {
    ask_orchestrator(turns);
  }
}

void StepMean::ask_orchestrator(const std::list<Turn>& turns) {
  std::vector<Upload> uploads;
  for (const Turn& turn : turns) {
    if (turn.upload.samples > 0) uploads.push_back(turn.upload);
    uploaded_bytes_ += bytes_of(turn.upload.tensors);
  }
  request_ = context_.run.outbox.ask(states_.step_average(uploads, factor_));
}

void StepMean::order_clients(const std::list<Turn>& turns, int64_t item) {
  ShareMean share{.factor = factor_};
  Names seats;
  for (const Turn& turn : turns) {
    seats.push_back(context_.run.experiment().clients->seats[turn.upload.seat]);
    share.counts.push_back(turn.upload.count);
    share.samples.push_back(static_cast<double>(turn.upload.samples));
  }
  sequence_ = context_.dispatcher.issue(
      {.step = context_.run.schedule.at(item).order.step, .work = std::move(share), .clients = seats},
      {.item = item});
}

void StepMean::take(work::Answer& answer) {
  if (request_ != answer.id) return;
  request_.reset();
  if (const auto* bad = std::get_if<work::BadUpload>(&answer.result)) {
    // The step is averaged again once the client has been dropped.
    context_.run.membership.lose(bad->device, bad->why, Failure{Code::protocol, bad->why});
    return;
  }
  const work::Averaged& averaged = answer.get<work::Averaged>();
  outcome_ = {.tensors = states_.addressed(averaged.means), .not_finite = averaged.not_finite};
  outcome_->bytes = uploaded_bytes_ + (std::ssize(clients_) * bytes_of(outcome_->tensors));
}

bool StepMean::complete(const Ticket& ticket) {
  if (sequence_ != ticket.sequence) return false;
  sequence_.reset();
  if (ticket.work.is_detailed) context_.run.outbox.report(ticket.work);
  const Sums& sums = ticket.tally.sums;
  for (int place = 0; place < std::ssize(clients_); ++place) {
    if (!sums.contains(malformed_metric(place))) continue;
    // The step is averaged again once the client has been dropped.
    const std::string why = "its slices of a mean do not fit the model";
    context_.run.membership.lose(context_.run.experiment().clients->seats[clients_[place]], why,
                                 Failure{Code::protocol, why});
    return true;
  }
  Outcome& outcome = outcome_.emplace();
  if (sums.contains(kSharedBytesMetric))
    outcome.bytes = convert_element<int64_t>(sums.at(kSharedBytesMetric));
  for (int place = 0; place < std::ssize(clients_); ++place) {
    if (sums.contains(not_finite_metric(place))) outcome.not_finite.insert(clients_[place]);
  }
  return true;
}

void StepMean::give_up() {
  if (sequence_) context_.dispatcher.abandon(*sequence_);
}

void StepMean::check_invariants() const {
  BATON_CHECK(!request_ || context_.run.outbox.is_pending(*request_));
  BATON_CHECK(!outcome_ || (!request_ && !sequence_));
}

}  // namespace baton
