#include "baton/agent/worker.h"

#include <algorithm>

#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/optim/mean.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

template <typename T>
T lower_limit(T a, T b) {
  return a <= 0 || b <= 0 ? std::max({a, b, T{0}}) : std::min(a, b);
}

}  // namespace

int64_t DeviceLimits::usable_bytes() const { return lower_limit(memory_bytes, physical_memory_bytes()); }

JobResult Worker::execute(Job job) {
  ++work_;
  try {
    return std::visit([this](auto& known) -> JobResult { return run(known); }, job);
  } catch (const Error& failure) {
    if (failure.code() == Code::lost) {
      backends_.give_up_gpu(failure.what());
      copies_.clear();
      backend_.reset();
    }
    return Failure{failure.code(), failure.what(), failure.code() == Code::lost && backends_.needs_gpu()};
  } catch (const std::exception& failure) {
    return Failure{Code::internal, failure.what()};
  }
}

int Worker::threads_within(int asked) const {
  const int limit = lower_limit(limits_.threads, asked);
  return limit > 0 ? limit : available_cores();
}

Profile Worker::run(Probe& job) {
  constexpr int64_t kMostBytes = 128 << 20;
  constexpr int64_t kLeastBytes = 2 << 20;
  if (!job.kernels.nodes.empty()) copies_.clear();
  const int threads = threads_within(job.resources.threads);
  const int64_t room = (lower_limit(limits_.usable_bytes(), job.resources.memory_bytes) - kAgentBytes) / 2;
  const std::unique_ptr<Backend> backend = backends_.make(job.resources.backend, threads);
  const int64_t own_room = backend->memory() == nullptr ? room : backend->memory()->free_bytes() / 4;
  Profile profile = times_.measure(job, *backend, threads, std::clamp(own_room, kLeastBytes, kMostBytes),
                                   [this] { ++work_; });
  return_free_memory();
  return profile;
}

Verified Worker::run(VerifyJob& job) {
  Verified verified;
  for (const Candidate& candidate : job.candidates) {
    if (verified.weights.contains(candidate.name)) continue;
    if (Checksum().add(candidate.value).value() == candidate.checksum)
      verified.weights[candidate.name] = candidate.value;
    ++work_;
  }
  return verified;
}

Unloaded Worker::run(UnloadJob& /*job*/) {
  copies_.clear();
  return_free_memory();
  return {};
}

void Worker::compile(const LoadJob& job, size_t copy) {
  const Plan& plan = job.plan;
  const Copies copies = copies_of(plan);
  // Noise that came again in another run could be subtracted.
  const uint64_t secret =
      limits_.secret ^ (plan.start.lineage.empty() ? 0 : Checksum().add(plan.start.lineage).value());
  const auto* server = std::get_if<ServerRole>(&plan.role);
  const bool needs_all_graphs = server == nullptr || server->copies.empty();
  Copy& stages = copies_.emplace_back();
  for (const StageProgram& program : plan.stages) {
    const StageOptions options{plan.seed, plan.optimizers, program.in_flight,
                               [this](const std::string& activity) { note(activity); }, secret};
    Stage& stage = stages.emplace(program.index, Working{{*backend_, options}}).first->second.stage;
    for (int index = 0; index < std::ssize(program.graphs); ++index) {
      const Graph& graph = program.graphs[index];
      for (const std::string& name : state_names(graph)) stage.restore(name, job.weights.at(name));
      stage.add_graph(needs_all_graphs || std::ranges::count(server->copies[copy], index) > 0 ? graph
                                                                                              : Graph{});
      ++work_;
    }
    for (const std::string& parameter : stage.updated_names()) {
      Names names = plan.optimizers.of(parameter).state_names(parameter);
      names.push_back(parameter);
      for (const std::string& name : names) {
        if (!job.weights.contains(name)) continue;
        // Versions share their statistics, which no backward pass reads.
        const bool is_own = name == parameter ? copies.own_weights && (!has_versions_ || stage.trains(name))
                                              : copies.own_optimizers;
        // Training works in place, and must not change a copy that the replica cache keeps.
        const Tensor& value =
            copy == 0 ? job.weights.at(name) : copies_[0].at(program.index).stage.state().at(name);
        stage.restore(name, (copy == 0 ? plan.keeps_copies() : is_own) ? value.clone() : value);
      }
    }
  }
}

Ready Worker::run(LoadJob& job) {
  copies_.clear();
  if (limits_.memory_bytes > 0 || job.plan.resources.memory_bytes > 0) return_large_blocks_at_once();
  const Plan& plan = job.plan;
  exchange_ = plan.exchange();
  codecs_ = plan.codecs;
  stage_devices_ = plan.stage_devices;
  has_versions_ = plan.versions() > 1;
  latest_ = 0;
  data_.adopt(plan);
  shares_.adopt(plan, job.run, job.weights);
  const int threads = threads_within(plan.resources.threads);
  backend_.reset();
  backend_ = backends_.make(plan.resources.backend, threads);
  // Once, so that stages and copies share what they do not change.
  for (auto& entry : job.weights) {
    if (entry.second.dtype() == DType::f32) entry.second = entry.second.moved_to(backend_->memory());
  }

  compile(job, 0);
  Footprint footprint;
  for (const StageProgram& program : plan.stages)
    footprint.add(copies_[0].at(program.index).stage, program, copies_of(plan));
  // A GPU may have more memory than its machine.
  const int64_t own_limit = backend_->memory() == nullptr ? limits_.usable_bytes() : limits_.memory_bytes;
  if (!plan.stages.empty()) footprint.check(lower_limit(own_limit, plan.resources.memory_bytes));
  for (int copy = 1; copy < copies_of(plan).count; ++copy) compile(job, copy);
  return {std::string(backend_->name()), threads, footprint.planned_bytes, backend_->processor()};
}

Tensor Worker::pack_for(int from, const Output& output, const Tensor& value) const {
  if (output.kind != OutputKind::send || stage_devices_.at(output.stage) == stage_devices_.at(from))
    return value.clone();
  const Packing packing = codecs_.packing_for(output.name);
  return packing.is_lossless() ? value.clone() : backend_->pack(value, packing);
}

void Worker::note(const std::string& activity) {
  work_.fetch_add(1, std::memory_order_relaxed);
  if (!noted_ms_) return;
  const double now_ms = monotonic_ms();
  activities_[activity] += (now_ms - *noted_ms_) / 1000;
  noted_ms_ = now_ms;
}

TaskDone Worker::run(TaskJob& job) {
  auto& [stage, changes] = copies_.at(job.copy).at(job.stage);
  TaskDone done;
  noted_ms_ = job.profiles ? std::optional(monotonic_ms()) : std::nullopt;
  for (const Produced& produced : stage.run(job.call, job.inputs)) {
    const Output& output = produced.output;
    if (output.kind == OutputKind::metric) {
      done.metrics[output.name] = produced.value.at(0);
    } else {
      (output.kind == OutputKind::send ? done.sends : done.results)
          .push_back({job.sequence, output.stage, job.call.micro_batch, output.name,
                      pack_for(job.stage, output, produced.value)});
    }
  }
  note(kCoding);
  if (job.call.pass == Pass::finish) {
    changes = stage.changes(job.call.graph);
    if (!exchange_) done.norms[job.stage] = stage.gradient_norms(changes);
    note("norms");
  }
  done.activities = std::exchange(activities_, {});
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
  if (!packing.is_sparse()) return backend_->pack(change, packing);
  // A step that will be skipped must not spoil the residual.
  if (!std::isfinite(backend_->squared_norms({change.moved_to(backend_->memory())})[0]))
    return change.clone();
  const std::string residual_name = StateKey{name, StateKey::Kind::residual}.text();
  if (!stage.state().contains(residual_name)) stage.restore(residual_name, Tensor::zeros(change.type()));
  const Tensor residual = stage.state().at(residual_name).moved_to(nullptr);
  BATON_CHECK(residual.type() == change.type());
  const std::span<float> owed = residual.values<float>();
  std::ranges::transform(owed, change.moved_to(nullptr).values<float>(), owed.begin(), std::plus{});
  Tensor packed = pack(residual, packing);
  std::ranges::transform(owed, unpack(packed, change.type()).values<float>(), owed.begin(), std::minus{});
  if (backend_->memory() != nullptr) stage.overwrite(residual_name, residual);
  return packed;
}

TaskDone Worker::run(UploadJob& job) {
  TaskDone done;
  const Names& names = std::get<UploadState>(job.order.work).names;
  const std::set<std::string> wanted(names.begin(), names.end());
  for (auto& [index, working] : copies_.at(job.order.copy)) {
    const auto add = [&, stage = index](const std::string& name, Tensor value) {
      done.results.push_back({job.order.sequence, stage, kOncePerStep, name, std::move(value)});
    };
    for (const auto& [name, change] : working.changes) {
      if (wanted.contains(StateKey{name, StateKey::Kind::change}.text()))
        add(StateKey{name, StateKey::Kind::change}.text(), pack_change(working.stage, name, change));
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
        working.changes[name] = unpack(given->second.at(StateKey{name, StateKey::Kind::change}.text()),
                                       working.stage.state().at(name).type());
    }
    done.norms[index] = working.stage.gradient_norms(working.changes);
  }
  return done;
}

// The copy's own weights have served its step, so the newest take their place and are updated there.
void Worker::catch_up(Copy& copy) {
  for (auto& [index, working] : copy) {
    for (const auto& [name, value] : copies_.at(latest_).at(index).stage.state()) {
      const auto own = working.stage.state().find(name);
      if (own != working.stage.state().end() && own->second.data() == value.data()) continue;
      working.stage.updated_names().contains(name) ? working.stage.overwrite(name, value)
                                                   : working.stage.restore(name, value);
    }
  }
}

void Worker::aggregate(Copy& copy) {
  for (auto& [index, working] : copy) {
    for (const std::string& name : working.stage.updated_names()) {
      if (!working.stage.trains(name)) continue;
      WeightedMean mean;
      for (const Copy& version : copies_) mean.add(name, version.at(index).stage.state().at(name), 1);
      working.stage.overwrite(name, mean.result().at(name));
    }
  }
}

TaskDone Worker::run(UpdateJob& job) {
  Copy& copy = copies_.at(job.copy);
  if (has_versions_) {
    catch_up(copy);
    latest_ = job.copy;
  }
  for (auto& entry : copy) {
    const TensorMap changes = std::exchange(entry.second.changes, {});
    if (!job.updates.empty()) entry.second.stage.update(changes, job.updates);
  }
  if (job.aggregates && has_versions_) aggregate(copy);
  return {};
}

Saved Worker::run(SaveJob& job) {
  Saved saved{job.step};
  for (const auto& entry : copies_.at(latest_)) saved.weights.merge(entry.second.stage.snapshot());
  shares_.take(job.step, job.retained_step, saved.weights);
  return saved;
}

TaskDone Worker::run(FeedJob& job) {
  OwnedData::Batch batch = data_.feed(job.order);
  return {.sends = std::move(batch.tensors), .metrics = std::move(batch.counts)};
}

}  // namespace baton
