#include "baton/agent/scheduler.h"

#include <algorithm>
#include <cmath>
#include "baton/protocol/footprint.h"

namespace baton {

namespace {

Span describe(const Job& job) {
  static constexpr std::array kPasses = {"prepare", "forward", "backward", "deferred", "finish"};
  if (const auto* task = std::get_if<TaskJob>(&job))
    return {kPasses.at(static_cast<size_t>(task->call.pass)), task->stage, task->call.micro_batch};
  if (std::holds_alternative<FeedJob>(job)) return {"feeding"};
  return {std::holds_alternative<UpdateJob>(job) ? "update" : "exchange"};
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, std::string device)
    : device_(std::move(device)),
      stage_devices_(plan.stage_devices),
      optimizers_(plan.optimizers),
      clip_norm_(plan.clip_norm),
      updating_stages_(plan.updating_stages.begin(), plan.updating_stages.end()),
      feeds_(plan.feeding.has_value()),
      averages_changes_(plan.exchange().has_value()),
      has_versions_(plan.versions() > 1),
      copies_(copies_of(plan).count) {
  if (const auto* server = std::get_if<ServerRole>(&plan.role))
    client_stages_ = {server->client_stages.begin(), server->client_stages.end()};
  for (const StageProgram& program : plan.stages) {
    updates_ |= updating_stages_.contains(program.index);
    StageOutline& stage = stages_.emplace_back(StageOutline{program.index, program.in_flight});
    for (const Graph& graph : program.graphs) {
      Outline& outline = stage.graphs.emplace_back(Outline{graph.lanes, graph.micro_batches()});
      const Tasks tasks(graph);
      for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::deferred, Pass::finish}) {
        for (int lane = 0; lane < std::ssize(graph.lanes); ++lane) {
          Needs& needs = outline.tasks[{pass, lane}] = {tasks.at(pass, lane).empty()};
          for (const TensorId id : tasks.at(pass, lane).inputs)
            needs.inputs.push_back(graph.tensors[id].name);
        }
      }
    }
  }
}

Scheduler::Run* Scheduler::stir(int64_t sequence) {
  if (is_over(sequence)) return nullptr;
  stirred_.insert(sequence);
  return &runs_[sequence];
}

void Scheduler::add(const Order& order) {
  const auto* batch = std::get_if<RunBatch>(&order.work);
  const bool has_graph = batch == nullptr || std::ranges::all_of(stages_, [&](const StageOutline& stage) {
                           return batch->graph >= 0 && batch->graph < std::ssize(stage.graphs) &&
                                  !stage.graphs[batch->graph].lanes.empty();
                         });
  if (!has_graph || order.copy < 0 || order.copy >= copies_ ||
      (order.update() != nullptr && order.update()->rates.size() != optimizers_.groups.size()))
    return;
  if (Run* run = stir(order.sequence); run != nullptr && !run->order) {
    run->order = order;
    for (const int64_t earlier : {order.after, order.behind}) {
      if (!is_over(earlier)) followers_.emplace(earlier, order.sequence);
    }
  }
  oldest_open_ = std::max(oldest_open_, order.oldest_open);
  over_.erase(over_.begin(), over_.lower_bound(oldest_open_));
  runs_.erase(runs_.begin(), runs_.lower_bound(oldest_open_));
  while (!followers_.empty() && followers_.begin()->first < oldest_open_) end(followers_.begin()->first);
}

void Scheduler::add(TensorValue tensor) {
  if (Run* run = stir(tensor.sequence))
    run->inbox[{tensor.stage, tensor.micro_batch}].emplace(std::move(tensor.name), std::move(tensor.value));
}

void Scheduler::add(const Norms& norms) {
  if (Run* run = stir(norms.sequence)) run->norms.emplace(norms.stage, norms.squared);
}

// An abandoned order keeps its place in line, so that the one after it still waits for the one before.
void Scheduler::add(const Abandon& abandon) {
  for (const int64_t sequence : abandon.sequences) {
    if (Run* run = stir(sequence)) run->abandoned = true;
  }
}

Names Scheduler::devices_of(int stage, const Order& order) const {
  return client_stages_.contains(stage) ? order.clients : Names{stage_devices_.at(stage)};
}

bool Scheduler::exchanges_norms(const Order& order) const {
  return updates_ && order.update() != nullptr &&
         averages_changes_ == std::holds_alternative<ApplyMean>(order.work);
}

std::optional<Job> Scheduler::next() {
  while (!stirred_.empty()) {
    running_ = *stirred_.begin();
    const auto found = runs_.find(running_);
    if (found != runs_.end()) {
      const std::optional<Order>& order = found->second.order;
      if (order && is_over(order->after)) {
        if (auto job = advance(found->second, *order)) {
          running_span_ = describe(*job);
          return job;
        }
      }
    }
    stirred_.erase(running_);
  }
  return std::nullopt;
}

std::optional<Job> Scheduler::advance(Run& run, const Order& order) {
  using Next = Run::Next;
  while (!run.abandoned && run.next != Next::report) {
    const Next stood = run.next;
    std::optional<Job> job;
    if (stood == Next::opening) job = open(run, order);
    if (stood == Next::tasks) job = next_task(run, order);
    if (stood == Next::update) job = update(run, order);
    if (stood == Next::snapshot) {
      run.next = Next::report;
      if (order.snapshot) job = SaveJob{order.step, order.retained_step};
    }
    if (job || run.next == stood) return job;
  }
  run.report.sequence = order.sequence;
  if (!run.abandoned) outgoing_.push_back({Party::orchestrator(), std::move(run.report)});
  end(order.sequence);
  return std::nullopt;
}

std::optional<StageTensors> Scheduler::take_loads(Run& run, int64_t expected) {
  int64_t count = 0;
  for (const auto& entry : run.inbox) count += std::ssize(entry.second);
  if (count < expected) return std::nullopt;
  StageTensors tensors;
  for (auto& [place, arrived] : run.inbox) tensors[place.first].merge(arrived);
  return tensors;
}

std::optional<Job> Scheduler::open(Run& run, const Order& order) {
  if (std::holds_alternative<RunBatch>(order.work)) {
    run.next = Run::Next::tasks;
    return feeds_ ? std::optional<Job>(FeedJob{order}) : std::nullopt;
  }
  const auto* load = std::get_if<LoadState>(&order.work);
  const auto* mean = std::get_if<ApplyMean>(&order.work);
  std::optional<StageTensors> loads =
      take_loads(run, load != nullptr ? load->tensors : (mean != nullptr ? mean->tensors : 0));
  if (!loads) return std::nullopt;
  run.next = Run::Next::update;
  if (load != nullptr) return RestoreJob{order.copy, *std::move(loads)};
  if (mean == nullptr) return UploadJob{order};
  return BlendJob{mean->shares, *std::move(loads)};
}

std::optional<Job> Scheduler::next_task(Run& run, const Order& order) {
  for (bool progressed = true; std::exchange(progressed, false);) {
    for (const Pass pass : {Pass::prepare, Pass::backward, Pass::finish, Pass::forward, Pass::deferred}) {
      if (pass == Pass::finish && !is_over(order.behind)) continue;
      for (auto stage = stages_.rbegin(); stage != stages_.rend() && !progressed; ++stage) {
        if (auto job = try_task(run, order, *stage, pass, progressed)) return *std::move(job);
      }
    }
  }
  if (std::ranges::all_of(
          stages_, [&](const StageOutline& stage) { return run.passes[stage.index][Pass::finish] == 1; }))
    run.next = Run::Next::update;
  return std::nullopt;
}

std::optional<TaskJob> Scheduler::try_task(Run& run, const Order& order, const StageOutline& stage, Pass pass,
                                           bool& progressed) {
  const auto& batch = std::get<RunBatch>(order.work);
  const Outline& graph = stage.graphs[batch.graph];
  Passes& begun = run.passes[stage.index];
  int most = pass == Pass::prepare ? 1 : 0;
  if (pass == Pass::forward && begun[Pass::prepare] == 1)
    most = std::min(graph.micro_batches, begun[Pass::deferred] + stage.in_flight);
  if (pass == Pass::backward) most = begun[Pass::forward];
  if (pass == Pass::deferred) most = begun[Pass::backward];
  if (pass == Pass::finish && begun[Pass::deferred] == graph.micro_batches) most = 1;
  if (begun[pass] >= most) return std::nullopt;

  const int micro_batch = is_per_micro_batch(pass) ? begun[pass] : kOncePerStep;
  const int lane = is_per_micro_batch(pass) ? locate_micro_batch(graph.lanes, micro_batch).lane : 0;
  const Needs& needs = graph.tasks.at({pass, lane});
  TensorMap& arrived = run.inbox[{stage.index, micro_batch}];
  if (!std::ranges::all_of(needs.inputs, [&](const std::string& name) { return arrived.contains(name); }))
    return std::nullopt;
  ++begun[pass];
  progressed = true;
  // A backward pass with nothing deferred frees its place at once.
  if (pass == Pass::backward && begun[Pass::deferred] == micro_batch &&
      graph.tasks.at({Pass::deferred, lane}).empty)
    ++begun[Pass::deferred];
  if (needs.empty) return std::nullopt;

  TaskJob job{
      order.sequence, stage.index,   {batch.graph, order.step, pass, micro_batch, batch.first_sample}, {},
      order.copy,     order.profiles};
  for (const std::string& name : needs.inputs) job.inputs[name] = arrived[name];
  // A data field can be an input of several passes.
  for (const std::string& name : needs.inputs) {
    const auto is_read_in = [&](Pass later) {
      return later > pass && std::ranges::count(graph.tasks.at({later, lane}).inputs, name) > 0;
    };
    if (!is_per_micro_batch(pass) || !(is_read_in(Pass::backward) || is_read_in(Pass::deferred)))
      arrived.erase(name);
  }
  return job;
}

std::optional<Job> Scheduler::update(Run& run, const Order& order) {
  if (!is_over(order.behind) || (exchanges_norms(order) && run.norms.size() < updating_stages_.size()))
    return std::nullopt;
  run.next = Run::Next::snapshot;
  if (!exchanges_norms(order)) return std::nullopt;
  SquaredNorms all;
  for (const auto& entry : run.norms) all.insert(entry.second.begin(), entry.second.end());
  run.report.gradient_norm = total_norm(all);
  if (!std::isfinite(run.report.gradient_norm))
    return has_versions_ ? std::optional<Job>(UpdateJob{order.copy}) : std::nullopt;
  return UpdateJob{order.copy, group_updates(optimizers_, order.update()->rates, all, clip_norm_),
                   order.update()->aggregates};
}

void Scheduler::finish(TaskDone done) {
  Run* run = stir(running_);
  if (run == nullptr || !run->order || run->abandoned) return;
  const Order& order = *run->order;
  for (TensorValue& tensor : done.sends) {
    for (const std::string& to : devices_of(tensor.stage, order))
      to == device_ ? add(tensor) : outgoing_.push_back({Party::device(to), tensor});
  }
  run->report.results += std::ssize(done.results);
  for (TensorValue& tensor : done.results) outgoing_.push_back({Party::orchestrator(), std::move(tensor)});
  run->report.metrics.merge(done.metrics);
  run->report.busy_s += done.seconds;
  if (order.profiles && done.activities.empty() && done.seconds > 0)
    run->report.seconds[running_span_.name] += done.seconds;
  for (const auto& [activity, seconds] : done.activities) run->report.seconds[activity] += seconds;
  if (order.traces && done.seconds > 0)
    run->report.spans.push_back(
        {running_span_.name, running_span_.stage, running_span_.micro_batch, done.start_s, done.seconds});
  for (auto& [stage, squared] : done.norms) {
    if (!exchanges_norms(order) || !updating_stages_.contains(stage)) continue;
    std::set<std::string> others;
    for (const int other : updating_stages_)
      std::ranges::copy(devices_of(other, order), std::inserter(others, others.end()));
    others.erase(device_);
    for (const std::string& to : others)
      outgoing_.push_back({Party::device(to), Norms{order.sequence, stage, squared}});
    run->norms.emplace(stage, std::move(squared));
  }
}

void Scheduler::end(int64_t sequence) {
  runs_.erase(sequence);
  if (sequence >= oldest_open_) over_.insert(sequence);
  const auto [first, last] = followers_.equal_range(sequence);
  for (auto follower = first; follower != last; ++follower) stirred_.insert(follower->second);
  followers_.erase(first, last);
}

}  // namespace baton
