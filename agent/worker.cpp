#include "baton/agent/worker.h"

#include <algorithm>

#include <cmath>
#include "baton/engine/base/units.h"
#include "baton/engine/optim/mean.h"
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

int64_t Worker::compile(const LoadJob& job, size_t copy) {
  const Plan& plan = job.plan;
  const bool shares_state = copy > 0 && exchange_;
  // Training works in place, and must not change a copy that is kept, or another's.
  const bool clones = !shares_state && (plan.keeps_copies || plan.copies.size() > 1);
  Copy& stages = copies_.emplace_back();
  size_t planned_bytes = 0;
  for (const StageProgram& program : plan.stages) {
    const StageOptions options{plan.seed, plan.optimizers, program.in_flight,
                               [this](const Node&) { work_.fetch_add(1, std::memory_order_relaxed); },
                               limits_.secret};
    Stage& stage = stages.emplace(program.index, Working{{*backend_, options}}).first->second.stage;
    const TensorMap& weights = shares_state ? copies_[0].at(program.index).stage.state() : job.weights;
    for (int index = 0; index < std::ssize(program.graphs); ++index) {
      const Graph& graph = program.graphs[index];
      for (const std::string& name : state_names(graph)) stage.restore(name, weights.at(name));
      stage.add_graph(plan.copies.empty() || std::ranges::count(plan.copies[copy], index) > 0 ? graph
                                                                                              : Graph{});
      ++work_;
    }
    for (const std::string& parameter : stage.updated_names()) {
      Names names = plan.optimizers.of(parameter).state_names(parameter);
      names.push_back(parameter);
      for (const std::string& name : names) {
        if (weights.contains(name)) stage.restore(name, clones ? weights.at(name).clone() : weights.at(name));
      }
    }
    planned_bytes += shares_state ? stage.arena_bytes() : stage.planned_bytes();
  }
  return static_cast<int64_t>(planned_bytes);
}

Ready Worker::run(LoadJob& job) {
  copies_.clear();
  exchange_ = job.plan.exchange;
  data_.adopt(job.plan);
  shares_.adopt(job.plan, job.weights);
  const int limit = lower_limit(limits_.threads, job.plan.threads);
  const int threads = limit > 0 ? limit : available_cores();
  backend_ = make_backend(choose_backend(limits_.backend, job.plan.backend), threads);

  int64_t planned_bytes = 0;
  for (size_t copy = 0; copy < std::max<size_t>(1, job.plan.copies.size()); ++copy)
    planned_bytes += compile(job, copy);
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
  auto& [stage, changes] = copies_.at(job.copy).at(job.stage);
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
  if (job.call.pass != Pass::finish) return done;
  changes = stage.changes(job.call.graph);
  if (!exchange_) done.norms[job.stage] = stage.gradient_norms(changes);
  return done;
}

TaskDone Worker::run(RestoreJob& job) {
  for (const auto& [index, tensors] : job.tensors) {
    for (const auto& [name, value] : tensors) copies_.at(job.copy).at(index).stage.overwrite(name, value);
  }
  return {};
}

Tensor Worker::pack_change(Stage& stage, const std::string& name, const Tensor& change) const {
  const Packing packing = stage.trains(name) ? exchange_.value_or(Packing{}) : Packing{};
  if (!packing.is_sparse()) return pack(change, packing);
  // A step that will be skipped must not spoil the residual.
  if (!std::isfinite(backend_->squared_norm(change.values<float>()))) return change.clone();
  if (!stage.state().contains(name + kResidualSuffix))
    stage.restore(name + kResidualSuffix, Tensor::zeros(change.type()));
  const Tensor& residual = stage.state().at(name + kResidualSuffix);
  BATON_CHECK(residual.type() == change.type());
  const std::span<float> owed = residual.values<float>();
  std::ranges::transform(owed, change.values<float>(), owed.begin(), std::plus{});
  Tensor packed = pack(residual, packing);
  std::ranges::transform(owed, unpack(packed, change.type()).values<float>(), owed.begin(), std::minus{});
  return packed;
}

TaskDone Worker::run(UploadJob& job) {
  TaskDone done;
  const std::set<std::string> wanted(job.order.uploads.begin(), job.order.uploads.end());
  for (auto& [index, working] : copies_.at(job.order.copy)) {
    const auto add = [&, stage = index](const std::string& name, Tensor value) {
      done.results.push_back({job.order.sequence, stage, kOncePerStep, name, std::move(value)});
    };
    for (const auto& [name, change] : working.changes) {
      if (wanted.contains(name + kChangeSuffix))
        add(name + kChangeSuffix, pack_change(working.stage, name, change));
    }
    for (const auto& [name, value] : working.stage.state()) {
      if (wanted.contains(name)) add(name, value.clone());
    }
  }
  return done;
}

TaskDone Worker::run(BlendJob& job) {
  TaskDone done;
  for (auto& [index, working] : copies_.at(0)) {
    WeightedMean mean;
    for (size_t copy = 0; !job.changes.contains(index) && copy < std::min(copies_.size(), job.shares.size());
         ++copy) {
      if (job.shares[copy] <= 0) continue;
      for (const auto& [name, change] : copies_[copy].at(index).changes)
        mean.add(name, change, job.shares[copy]);
    }
    working.changes = mean.result();
    for (const std::string& name : working.stage.updated_names()) {
      if (const auto given = job.changes.find(index); given != job.changes.end())
        working.changes[name] =
            unpack(given->second.at(name + kChangeSuffix), working.stage.state().at(name).type());
    }
    done.norms[index] = working.stage.gradient_norms(working.changes);
  }
  return done;
}

TaskDone Worker::run(UpdateJob& job) {
  for (auto& entry : copies_.at(job.copy))
    entry.second.stage.update(std::exchange(entry.second.changes, {}), job.updates);
  return {};
}

Saved Worker::run(SaveJob& job) {
  Saved saved{job.step};
  for (const auto& entry : copies_.at(0)) saved.weights.merge(entry.second.stage.snapshot());
  shares_.take(job.step, job.retained_step, saved.weights);
  return saved;
}

TaskDone Worker::run(FeedJob& job) {
  OwnedData::Batch batch = data_.feed(job.order);
  return {.sends = std::move(batch.tensors), .metrics = std::move(batch.counts)};
}

}  // namespace baton
