#include "baton/orchestrator/coordinator/modes/generating.h"

#include <algorithm>

namespace baton {

WorkMode::Status Generating::advance(bool is_draining) {
  constexpr int64_t kCallsAhead = 4;
  RunState& run = context_.run;
  if (completion_.is_done()) run.progress.skip_to(run.schedule.size());
  if (is_draining || completion_.is_done()) return Status::over;
  const int64_t end =
      std::min(completion_.awaited_call() + 1, context_.dispatcher.first_open_item(next_call_) + kCallsAhead);
  for (; next_call_ < end; ++next_call_) issue(next_call_);
  return Status::devices_work;
}

void Generating::issue(int64_t index) {
  const Completion::Call call = completion_.call(index);
  context_.dispatcher.issue({.work = RunBatch{.graph = call.graph, .source = kTest}}, {.item = index},
                            context_.deployment->address(call.graph, call.inputs));
}

std::optional<std::string> Generating::objection(const TensorValue& result) const {
  const Graph& graph = context_.run.placing->segment().graphs[0];
  if (result.value.type() == graph.type(graph.outputs.at(0).tensor)) return std::nullopt;
  return fmt::format("its logits are {}", to_string(result.value.type()));
}

void Generating::complete(Ticket ticket) {
  if (completion_.is_done() || ticket.item != completion_.awaited_call()) return;
  if (ticket.results.size() != 1) throw error(Code::protocol, "the last stage has sent no logits");
  context_.run.outbox.report(Generated{completion_.take(ticket.results[0].value.moved_to(nullptr))});
  context_.run.recoveries.note_finish();
}

void Generating::check_invariants() const { BATON_CHECK(next_call_ <= completion_.awaited_call() + 1); }

}  // namespace baton
