#include "baton/agent/core/scheduler.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

Span span_of(const Job& job) {
  static constexpr std::array kPasses = {"prepare", "forward", "backward", "deferred", "finish"};
  if (const auto* task = std::get_if<TaskJob>(&job)) {
    return {.name = kPasses.at(static_cast<size_t>(task->call.pass)),
            .stage = task->stage,
            .micro_batch = task->call.micro_batch};
  }
  if (const auto* sum = std::get_if<SumJob>(&job)) return {.name = "summing", .stage = sum->stage};
  if (std::holds_alternative<MeanJob>(job)) return {.name = "summing"};
  if (std::holds_alternative<FeedJob>(job)) return {.name = "feeding"};
  return {.name = std::holds_alternative<UpdateJob>(job) ? "update" : "exchange"};
}

/// Nothing until all the expected tensors have come.
std::optional<StageTensors> take_tensors(Inbox& inbox, int64_t expected) {
  int64_t count = 0;
  for (const auto& entry : inbox) count += std::ssize(entry.second);
  if (count < expected) return std::nullopt;
  StageTensors tensors;
  for (auto& [place, arrived] : inbox) tensors[place.first].merge(arrived);
  return tensors;
}

}  // namespace

Scheduler::OpenOrder* Scheduler::wake(int64_t sequence) {
  if (is_over(sequence)) return nullptr;
  awake_.insert(sequence);
  return &open_[sequence];
}

void Scheduler::add(const Order& order) {
  if (!plan_.can_run(order) || std::max(order.after, order.behind) >= order.sequence) return;
  OpenOrder* open = wake(order.sequence);
  if (open != nullptr && !open->order) {
    open->order = order;
    for (const int64_t earlier : {order.after, order.behind}) {
      if (!is_over(earlier)) followers_.emplace(earlier, order.sequence);
    }
  }
  forget_before(order.oldest_open);
}

void Scheduler::add(TensorValue tensor) {
  if (OpenOrder* open = wake(tensor.sequence))
    open->inbox[{tensor.stage, tensor.micro_batch}].emplace(std::move(tensor.name), std::move(tensor.value));
}

void Scheduler::add(const Norms& norms) {
  if (OpenOrder* open = wake(norms.sequence)) open->norms.emplace(norms.stage, norms.squared);
}

// An abandoned order keeps its place in line, so that the one after it still waits for the one before.
void Scheduler::add(const Abandon& abandon) {
  for (const int64_t sequence : abandon.sequences) {
    if (OpenOrder* open = wake(sequence)) open->is_abandoned = true;
  }
}

// This bounds the memory, and frees the followers of an order that this device never got.
void Scheduler::forget_before(int64_t oldest_open) {
  oldest_open_ = std::max(oldest_open_, oldest_open);
  over_.erase(over_.begin(), over_.lower_bound(oldest_open_));
  open_.erase(open_.begin(), open_.lower_bound(oldest_open_));
  while (!followers_.empty() && followers_.begin()->first < oldest_open_) end(followers_.begin()->first);
}

void Scheduler::end(int64_t sequence) {
  open_.erase(sequence);
  if (sequence >= oldest_open_) over_.insert(sequence);
  wake_followers(sequence);
  followers_.erase(sequence);
}

void Scheduler::wake_followers(int64_t sequence) {
  const auto [first, last] = followers_.equal_range(sequence);
  for (auto follower = first; follower != last; ++follower) awake_.insert(follower->second);
}

const Scheduler::OpenOrder* Scheduler::find_batch(int64_t sequence) const {
  const auto found = open_.find(sequence);
  if (found == open_.end() || found->second.is_abandoned) return nullptr;
  const std::optional<Order>& order = found->second.order;
  return order && std::holds_alternative<RunBatch>(order->work) ? &found->second : nullptr;
}

std::optional<std::set<int>> Scheduler::stages_in_use(const Order& order) const {
  if (is_over(order.after)) return std::set<int>();
  const OpenOrder* earlier = find_batch(order.after);
  if (earlier == nullptr || find_batch(order.sequence) == nullptr || plan_.has_versions) return std::nullopt;
  const Order& before = earlier->order.value();
  // Until then its own activations wait for their stages, and the next step's would need as much room again.
  const bool is_ending = is_over(before.after) && earlier->batch.has_begun_all_forward(
                                                      plan_.stages, std::get<RunBatch>(before.work).graph);
  if (!is_ending || before.copy != order.copy) return std::nullopt;
  std::set<int> in_use;
  for (const StageOutline& stage : plan_.stages) {
    const bool awaits_update = before.update() != nullptr && !earlier->updated_stages.contains(stage.index);
    const bool needs_state =
        plan_.updating_stages.contains(stage.index) && (awaits_update || before.snapshot);
    if (needs_state || !earlier->batch.has_begun(stage.index, Pass::finish)) in_use.insert(stage.index);
  }
  return in_use;
}

// Other devices wait for the earliest stage's first activation, and the later stages have nothing to do
// before that comes back.
std::optional<int64_t> Scheduler::follower_to_go_first(int64_t sequence) const {
  const OpenOrder* open = find_batch(sequence);
  const auto follower = followers_.find(sequence);
  if (open == nullptr || open->next != OpenOrder::Next::update || open->updated_stages.empty() ||
      follower == followers_.end())
    return std::nullopt;
  const OpenOrder* next = find_batch(follower->second);
  if (next == nullptr || next->batch.has_begun(*open->updated_stages.begin(), Pass::forward))
    return std::nullopt;
  return follower->second;
}

std::optional<Job> Scheduler::next() {
  while (!awake_.empty()) {
    const int64_t sequence = *awake_.begin();
    const std::optional<int64_t> follower = follower_to_go_first(sequence);
    if (std::optional<Job> job = follower ? job_of(*follower) : std::nullopt) return job;
    if (std::optional<Job> job = job_of(sequence)) return job;
    // It sleeps until something comes for it, or an order that it waits for moves on.
    awake_.erase(sequence);
    if (find_batch(sequence) != nullptr) wake_followers(sequence);
  }
  return std::nullopt;
}

std::optional<Job> Scheduler::job_of(int64_t sequence) {
  const auto found = open_.find(sequence);
  if (found == open_.end() || !found->second.order || !stages_in_use(*found->second.order))
    return std::nullopt;
  std::optional<Job> job = advance(found->second, *found->second.order);
  if (job) {
    running_ = sequence;
    running_span_ = span_of(*job);
  }
  return job;
}

std::optional<Job> Scheduler::advance(OpenOrder& open, const Order& order) {
  // A step that has reached one of the device's stages must reach them all.
  const bool is_half_updated = open.next == OpenOrder::Next::update && !open.updated_stages.empty();
  if (open.is_abandoned && !is_half_updated) {
    end(order.sequence);
    return std::nullopt;
  }
  while (open.next != OpenOrder::Next::report) {
    const OpenOrder::Next before = open.next;
    if (std::optional<Job> job = take_step(open, order)) return job;
    const bool must_wait = open.next == before;
    if (must_wait) return std::nullopt;
  }
  open.report.sequence = order.sequence;
  outgoing_.push_back({Party::orchestrator(), std::move(open.report)});
  end(order.sequence);
  return std::nullopt;
}

std::optional<Job> Scheduler::take_step(OpenOrder& open, const Order& order) {
  switch (open.next) {
    case OpenOrder::Next::start:
      return start(open, order);
    case OpenOrder::Next::tasks:
      return next_task(open, order);
    case OpenOrder::Next::update:
      return update(open, order);
    case OpenOrder::Next::snapshot:
      open.next = OpenOrder::Next::report;
      if (order.snapshot) return SaveJob{.step = order.step, .retained_step = order.retained_step};
      break;
    case OpenOrder::Next::report:
      break;
  }
  return std::nullopt;
}

std::optional<Job> Scheduler::start(OpenOrder& open, const Order& order) const {
  if (std::holds_alternative<RunBatch>(order.work)) {
    open.next = OpenOrder::Next::tasks;
    if (!plan_.owns_data) return std::nullopt;
    return FeedJob{order};
  }
  std::optional<Job> job;
  if (const auto* load = std::get_if<LoadState>(&order.work)) {
    if (auto tensors = take_tensors(open.inbox, load->tensors))
      job = RestoreJob{.copy = order.copy, .tensors = *std::move(tensors), .cleared = load->cleared};
  } else if (const auto* mean = std::get_if<ApplyMean>(&order.work)) {
    if (auto changes = take_tensors(open.inbox, mean->tensors))
      job = BlendJob{mean->shares, *std::move(changes), mean->factor};
  } else if (std::holds_alternative<ShareMean>(order.work)) {
    job = open.mean.next(plan_, order, open.inbox);
    if (!open.mean.is_complete()) return job;
  } else {
    job = UploadJob{order};
  }
  if (job) open.next = OpenOrder::Next::update;
  return job;
}

std::optional<Job> Scheduler::next_task(OpenOrder& open, const Order& order) const {
  // In the asynchronous pipeline the last pass reads state that the versions share, so it waits its turn.
  const BatchProgress::Limits limits{.stages_in_use = stages_in_use(order).value(),
                                     .may_finish = is_over(order.behind)};
  // Other replicas wait for these, and they are short.
  if (auto sum = open.batch.next_sum(plan_.stages, order, open.inbox)) return *std::move(sum);
  if (auto task = open.batch.next_task(plan_.stages, order, open.inbox, limits)) return *std::move(task);
  if (open.batch.is_complete(plan_.stages) && is_over(order.after)) open.next = OpenOrder::Next::update;
  return std::nullopt;
}

std::optional<Job> Scheduler::update(OpenOrder& open, const Order& order) const {
  const bool updates = plan_.updates_in(order);
  const bool lacks_norms = updates && open.norms.size() < plan_.updating_stages.size();
  if (!is_over(order.behind) || lacks_norms) return std::nullopt;
  open.next = OpenOrder::Next::snapshot;
  if (!updates) return std::nullopt;

  // Every updating stage has the same norms, so all clip alike, or all skip the step.
  SquaredNorms all;
  for (const auto& entry : open.norms) all.insert(entry.second.begin(), entry.second.end());
  open.report.gradient_norm = total_norm(all);
  const bool is_skipped = !std::isfinite(open.report.gradient_norm);
  // A version must take over the newest weights even in a step that is skipped.
  if (is_skipped && !plan_.has_versions) return std::nullopt;
  UpdateJob job{.copy = order.copy};
  for (const StageOutline& stage : plan_.stages) {
    if (!plan_.updating_stages.contains(stage.index) || open.updated_stages.contains(stage.index)) continue;
    // One stage at a time, the earliest first. A version is replaced as a whole.
    if (!job.stages.empty() && !plan_.has_versions) {
      open.next = OpenOrder::Next::update;
      break;
    }
    job.stages.push_back(stage.index);
    open.updated_stages.insert(stage.index);
  }
  if (is_skipped) return job;
  job.updates = group_updates(plan_.optimizers, order.update()->rates, all, plan_.clip_norm);
  job.aggregates = order.update()->aggregates;
  return job;
}

void Scheduler::finish(TaskDone done) {
  OpenOrder* open = wake(running_);
  // The order may have been given up while its job ran.
  if (open == nullptr || !open->order || open->is_abandoned) return;
  const Order& order = *open->order;
  deliver(done, *open, order);
  open->report.metrics.merge(done.metrics);
  for (const auto& [name, checksum] : done.checksums) open->report.checksums[name] += checksum;
  keep_earlier(open->report.non_finite, done.non_finite);
  record_time(done, open->report, order);
  share_norms(done, *open, order);
}

void Scheduler::deliver(TaskDone& done, OpenOrder& open, const Order& order) {
  const auto send = [&](const std::string& device, const TensorValue& tensor) {
    if (device == plan_.device) {
      add(tensor);
    } else {
      outgoing_.push_back({Party::device(device), tensor});
    }
  };
  for (const TensorValue& tensor : done.sends) {
    for (const std::string& device : plan_.devices_of(tensor.stage, order, tensor.micro_batch))
      send(device, tensor);
  }
  const bool is_among_clients = std::holds_alternative<ShareMean>(order.work);
  for (const auto& [place, slice] : done.slices)
    send((is_among_clients ? order.clients : plan_.replicas.at(slice.stage).devices).at(place), slice);
  // The OrderDone may overtake the results, so it says how many the orchestrator must wait for.
  open.report.results += std::ssize(done.results);
  for (TensorValue& tensor : done.results) outgoing_.push_back({Party::orchestrator(), std::move(tensor)});
}

void Scheduler::share_norms(TaskDone& done, OpenOrder& open, const Order& order) {
  for (auto& [stage, squared] : done.norms) {
    if (!plan_.updates_in(order) || !plan_.updating_stages.contains(stage)) continue;
    for (const std::string& device : plan_.norm_receivers(stage, order))
      outgoing_.push_back({Party::device(device), Norms{order.sequence, stage, squared}});
    open.norms.emplace(stage, std::move(squared));
  }
}

void Scheduler::record_time(const TaskDone& done, OrderDone& report, const Order& order) const {
  report.busy_s += done.seconds;
  for (const auto& [activity, seconds] : done.activities) report.seconds[activity] += seconds;
  for (const auto& [activity, count] : done.operations) report.operations[activity] += count;
  for (const auto& [activity, count] : done.bytes) report.bytes[activity] += count;
  if (done.seconds <= 0) return;
  // Only tasks break their time down. Any other job counts as one activity.
  if (order.profiles && done.activities.empty()) report.seconds[running_span_.name] += done.seconds;
  if (order.traces) {
    Span& span = report.spans.emplace_back(running_span_);
    span.start_s = done.start_s;
    span.seconds = done.seconds;
  }
}

void Scheduler::check_invariants() const {
  BATON_CHECK(over_.empty() || *over_.begin() >= oldest_open_);
  // Nothing would ever wake the follower of an order that is over already.
  for (const auto& entry : followers_) BATON_CHECK(!is_over(entry.first));
  for (const auto& [sequence, open] : open_) {
    BATON_CHECK(!is_over(sequence));
    if (open.order) BATON_CHECK(open.order->sequence == sequence);
    if (open.next != OpenOrder::Next::start) BATON_CHECK(open.order.has_value());
    if (open.next > OpenOrder::Next::tasks) BATON_CHECK(open.order && is_over(open.order->after));
  }
}

}  // namespace baton
