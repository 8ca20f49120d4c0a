#include "baton/agent/worker.h"

#include <algorithm>

#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

template <typename T>
T lower_limit(T a, T b) {
  return a <= 0 || b <= 0 ? std::max({a, b, T{0}}) : std::min(a, b);
}

std::string choose_backend(const std::string& owner, const std::string& experiment) {
  if (owner != "auto" && experiment != "auto" && owner != experiment) {
    throw error(Code::placement, "the experiment asks for back end '{}', but the agent was started with '{}'",
                experiment, owner);
  }
  return owner == "auto" ? experiment : owner;
}

}  // namespace

int64_t DeviceLimits::usable_bytes() const { return lower_limit(memory_bytes, physical_memory_bytes()); }

JobResult Worker::execute(Job job) {
  ++work_;
  try {
    return std::visit([this](auto& known) -> JobResult { return run(known); }, job);
  } catch (const Error& failure) {
    return Failure{failure.code(), failure.what()};
  } catch (const std::exception& failure) {
    return Failure{Code::internal, failure.what()};
  }
}

Ready Worker::run(LoadJob& job) {
  stages_.clear();
  data_.adopt(job.plan);
  shares_.adopt(job.plan, job.weights);
  const int limit = lower_limit(limits_.threads, job.plan.threads);
  const int threads = limit > 0 ? limit : available_cores();
  backend_ = make_backend(choose_backend(limits_.backend, job.plan.backend), threads);

  int64_t planned_bytes = 0;
  for (StageProgram& program : job.plan.stages) {
    const StageOptions options{job.plan.seed, job.plan.optimizers, program.in_flight,
                               [this](const Node&) { work_.fetch_add(1, std::memory_order_relaxed); }};
    Stage& stage = stages_.try_emplace(program.index, *backend_, options).first->second;
    for (Graph& graph : program.graphs) {
      for (const std::string& name : state_names(graph)) stage.restore(name, job.weights.at(name));
      stage.add_graph(std::move(graph));
      ++work_;
    }
    for (const std::string& parameter : stage.updated_names()) {
      Names names = job.plan.optimizers.of(parameter).state_names(parameter);
      names.push_back(parameter);
      for (const std::string& name : names) {
        // Training works in place, and must not change a copy that is kept.
        const auto found = job.weights.find(name);
        if (found != job.weights.end())
          stage.restore(name, job.plan.keeps_copies ? found->second.clone() : found->second);
      }
    }
    planned_bytes += static_cast<int64_t>(stage.planned_bytes());
  }
  const int64_t allowed = lower_limit(limits_.usable_bytes(), job.plan.memory_bytes);
  if (planned_bytes > allowed) {
    throw error(Code::limit,
                "its stages need {}, but its memory is limited to {}; use more micro-batches, a smaller "
                "batch or another cut",
                format_bytes(static_cast<double>(planned_bytes)), format_bytes(static_cast<double>(allowed)));
  }
  return {std::string(backend_->name()), threads, planned_bytes, backend_->processor()};
}

TaskDone Worker::run(TaskJob& job) {
  Stage& stage = stages_.at(job.stage);
  TaskDone done;
  for (const Produced& produced : stage.run(job.call, job.inputs)) {
    const Output& output = produced.output;
    if (output.kind == OutputKind::metric) {
      done.metrics[output.name] = produced.value.at(0);
    } else {
      (output.kind == OutputKind::send ? done.sends : done.results)
          .push_back({job.sequence, output.stage, job.call.micro_batch, output.name, produced.value.clone()});
    }
  }
  if (job.call.pass == Pass::finish) done.norms = stage.gradient_norms(job.call.graph);
  return done;
}

Updated Worker::run(UpdateJob& job) {
  for (auto& entry : stages_) entry.second.update(job.graph, job.updates);
  return {};
}

Saved Worker::run(SaveJob& job) {
  Saved saved{job.step};
  for (const auto& entry : stages_) saved.weights.merge(entry.second.snapshot());
  shares_.take(job.step, job.retained_step, saved.weights);
  return saved;
}

Fed Worker::run(FeedJob& job) {
  OwnedData::Batch batch = data_.feed(job.order);
  return {std::move(batch.tensors), std::move(batch.counts)};
}

}  // namespace baton
