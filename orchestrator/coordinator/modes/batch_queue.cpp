#include "baton/orchestrator/coordinator/modes/batch_queue.h"

namespace baton {

bool BatchQueue::request(const RunSchedule::Item& item) {
  const auto [batch, is_new] = batches_.try_emplace(key_of(item));
  if (is_new)
    loading_[context_.run.outbox.ask(work::LoadBatch{.item = item,
                                                     .deployment = context_.deployment,
                                                     .secret = context_.run.options.privacy_secret,
                                                     .draw = context_.run.budget.draw_of(item.order.step)})] =
        key_of(item);
  return batch->second.has_value();
}

bool BatchQueue::prepare(const RunSchedule::Item& item) {
  if (!request(item)) return false;
  std::optional<work::Batch>& batch = batches_.at(key_of(item));
  if (!batch->draft) return true;
  while (const std::optional<AnswerDraft::Call> call = batch->draft->next_call())
    issue(item, *batch->draft, *call);
  if (!batch->draft->is_done()) return false;
  loading_[context_.run.outbox.ask(work::LoadBatch{item, context_.deployment, std::move(batch->draft)})] =
      key_of(item);
  batch.reset();
  return false;
}

void BatchQueue::issue(const RunSchedule::Item& item, const AnswerDraft& draft,
                       const AnswerDraft::Call& call) {
  const int graph = context_.run.placing->segment().writing_graphs.at(draft.writer().part.name) + call.graph;
  // Like an evaluation, it has the number of the step before it.
  const Order order{.step = item.order.step - (item.trains() ? 1 : 0),
                    .work = RunBatch{.graph = graph, .source = kTest}};
  context_.dispatcher.issue(order, {.item = item.order.sequence, .writes_answers = true},
                            context_.deployment->address(graph, call.inputs));
  ++open_calls_;
}

bool BatchQueue::complete(const Ticket& ticket) {
  if (!ticket.writes_answers) return false;
  --open_calls_;
  if (!ticket.results.empty())
    batches_.at({ticket.item, -1, 0})->draft->take(ticket.results[0].value.moved_to(nullptr));
  return true;
}

work::Batch BatchQueue::pop(const RunSchedule::Item& item) {
  auto batch = batches_.extract(key_of(item));
  BATON_CHECK(!batch.empty() && batch.mapped() && !batch.mapped()->draft);
  return *std::move(batch.mapped());
}

void BatchQueue::forget(int client) {
  std::erase_if(batches_, [&](const auto& entry) { return std::get<1>(entry.first) == client; });
  std::erase_if(loading_, [&](const auto& entry) { return std::get<1>(entry.second) == client; });
}

bool BatchQueue::take(work::Answer& answer) {
  const auto request = loading_.extract(answer.id);
  if (request.empty()) return false;
  batches_.at(request.mapped()) = std::move(answer.get<work::Batch>());
  return true;
}

}  // namespace baton
