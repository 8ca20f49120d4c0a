#include "baton/agent/worker/loaded_stages.h"

#include <algorithm>
#include <utility>

#include "baton/engine/base/checksum.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/optim/mean.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

bool works_alone(const Plan& plan) {
  return std::holds_alternative<PipelineRole>(plan.role) && plan.stages.size() == plan.replicas.size() &&
         std::ranges::none_of(plan.replicas, &Replicas::are_several);
}

std::optional<int> deciding_stage(const Plan& plan) {
  // The host adds the noise, between the backward pass and the update.
  if (plan.gradient_noise > 0) return std::nullopt;
  if (!std::holds_alternative<PipelineRole>(plan.role) || plan.versions() > 1 ||
      plan.updating_stages.size() != 1)
    return std::nullopt;
  const auto own = std::ranges::find(plan.stages, plan.updating_stages[0], &StageProgram::index);
  return own == plan.stages.end() || own->updates_per_layer ? std::nullopt : std::optional(own->index);
}

std::vector<RecycledSize> data_sizes(const Plan& plan) {
  std::vector<RecycledSize> sizes;
  for (const StageProgram& program : plan.stages) {
    for (const TensorInfo& tensor : program.graphs.at(0).tensors) {
      if (tensor.role == Role::input && !CutName::parse(tensor.name)) sizes.emplace_back(tensor.type.bytes());
    }
  }
  return sizes;
}

}  // namespace

LoadedStages::LoadedStages(const LoadJob& job, const Options& options, Backend& backend, WorkCounter& work)
    : backend_(backend),
      work_(work),
      spool_(options.spool),
      exchange_(job.plan.exchange()),
      coder_(job.plan, backend),
      has_versions_(job.plan.versions() > 1),
      reports_checksums_(job.plan.reports_checksums),
      works_alone_(works_alone(job.plan)),
      deciding_stage_(deciding_stage(job.plan)),
      clip_norm_(job.plan.clip_norm),
      counted_(job.plan.counted),
      recycled_(options.limit_bytes > 0 ? std::vector<RecycledSize>() : data_sizes(job.plan)) {
  const Plan& plan = job.plan;
  const Copies copies = copies_of(plan);
  const StageCopy::Recipe recipe{.plan = plan,
                                 .backend = backend,
                                 .progress = [this](const std::string& activity) { note(activity); },
                                 .secret = options.secret};
  // The first copy tells what all will take, so a plan that is too large fails before any weight is loaded.
  StageCopy& first = copies_.emplace_back(recipe, 0);
  for (const StageProgram& program : plan.stages) footprint_.add(first.stage(program.index), program, copies);
  footprint_.passing_bytes += plan.change_room.device_bytes;
  if (!plan.stages.empty()) footprint_.check(options.limit_bytes);
  first.load(recipe, job.weights);
  for (int number = 1; number < copies.count; ++number)
    copies_.emplace_back(recipe, number).load_from(plan, first);

  allow_packed_weights(options.limit_bytes);
  if (plan.shares_means()) means_.emplace(plan);
  for (const StageProgram& program : plan.stages) {
    const Replicas& replicas = plan.replicas.at(program.index);
    if (!replicas.are_several()) continue;
    // An owner's gradients would go to the other replicas, and its samples too.
    BATON_CHECK(!plan.feeding && !plan.sums_securely);
    for (int copy = 0; copy < copies.count; ++copy)
      sums_.try_emplace({copy, program.index}, program, replicas);
    if (program.replica > 0) followed_.insert(program.index);
  }

  // The memory that is still free is for remembering a step's inputs, and for the spool if the disk is
  // full. Each gets half.
  const int64_t free_bytes =
      options.limit_bytes > 0 ? (options.limit_bytes - footprint_.total_bytes()) / 2 : INT64_MAX;
  spool_.limit_overflow(free_bytes);
  for (int copy = 0; copy < copies.count; ++copy) {
    for (const StageProgram& program : plan.stages) {
      const bool has_norms = !exchange_ && std::ranges::count(program.graphs.at(0).outputs,
                                                              OutputKind::gradient, &Output::kind) > 0;
      steps_.try_emplace({copy, program.index}, free_bytes / copies.count / std::ssize(plan.stages),
                         has_norms);
    }
  }
}

// Packed weights only save time, so they get a part of what the plan leaves free, and count as planned.
void LoadedStages::allow_packed_weights(int64_t limit_bytes) {
  constexpr int64_t kMostBytes = 64 << 20;
  int64_t left = limit_bytes > 0
                     ? std::clamp<int64_t>((limit_bytes - footprint_.total_bytes()) / 2, 0, kMostBytes)
                     : kMostBytes;
  for (StageCopy& copy : copies_) {
    for (const int index : copy.stage_indices()) {
      Stage& stage = copy.stage(index);
      stage.allow_packed_weights(left);
      const auto taken = static_cast<int64_t>(stage.packed_bytes());
      left -= taken;
      footprint_.passing_bytes += taken;
    }
  }
}

TensorMap LoadedStages::snapshot() const {
  TensorMap state = copies_.at(latest_).changing_state();
  for (auto& entry : state) {
    entry.second = spool_.copy(entry.second);
    work_.tick();
  }
  return state;
}

std::set<std::string> LoadedStages::uploaded_by_others() const {
  std::set<std::string> names;
  for (const int index : followed_) {
    for (const auto& entry : copies_.at(0).stage(index).changing_state()) names.insert(entry.first);
  }
  return names;
}

TensorMap LoadedStages::mean_weights(const std::vector<double>& shares) const {
  TensorMap means;
  for (const int index : copies_.at(0).stage_indices()) {
    for (const std::string& name : copies_[0].stage(index).updated_names()) {
      WeightedMean mean;
      for (size_t copy = 0; copy < shares.size(); ++copy) {
        if (shares[copy] > 0) mean.add(name, copies_.at(copy).stage(index).state().at(name), shares[copy]);
      }
      means[name] = spool_.copy(mean.result().at(name));
      work_.tick();
    }
  }
  return means;
}

void LoadedStages::stop_remembering_steps() {
  for (auto& entry : steps_) entry.second.give_up();
}

void LoadedStages::note(const std::string& activity) {
  work_.tick();
  if (!timing_) return;
  backend_.wait();
  const double now_ms = monotonic_ms();
  timing_->seconds[activity] += (now_ms - timing_->noted_ms) / 1000;
  timing_->noted_ms = now_ms;
}

void LoadedStages::take_norms(Stage& stage, int index, const TensorMap& changes, TaskDone& done) const {
  done.norms[index] = stage.gradient_norms(changes);
  note_checksums(stage, index, done);
}

void LoadedStages::note_checksums(const Stage& stage, int index, TaskDone& done) const {
  if (!reports_checksums_ || followed_.contains(index)) return;
  for (const auto& entry : done.norms[index])
    done.checksums[entry.first] = stage.gradient_checksums().at(entry.first);
}

void LoadedStages::finish_step(const TaskJob& job, TaskDone& done) {
  StageCopy& copy = copies_.at(job.copy);
  Stage& stage = copy.stage(job.stage);
  const std::vector<Output>& outputs = stage.graph(job.call.graph).outputs;
  if (job.stage == deciding_stage_ && backend_.decides_updates() && !job.call.rates.empty() &&
      std::ranges::any_of(outputs, &Output::is_gradient)) {
    // The UpdateJob that follows finds no changes left.
    done.norms[job.stage] = stage.decide_update(job.call.graph, job.call.rates, clip_norm_);
    note_checksums(stage, job.stage, done);
  } else {
    copy.take_changes(job.stage, job.call.graph);
    if (means_) means_->begin_step();
    // Where gradients are averaged first, it is the norm of their mean that counts.
    if (!exchange_) take_norms(stage, job.stage, copy.changes(job.stage), done);
  }
  note("norms");
  for (const auto& [label, work] :
       job.profiles ? stage.work(job.call.graph) : std::map<std::string, KernelWork>{}) {
    done.operations[label] = work.operations;
    done.bytes[label] = work.bytes;
  }
}

void LoadedStages::count_answers(const TaskJob& job, const Stage& stage, TaskDone& done) {
  if (counted_.empty()) return;
  Counting& counting = counts_[{job.copy, job.stage}];
  // An evaluation that was given up may have left counts.
  if (job.batch == 1 && job.sequence != counting.sequence) counting = {.sequence = job.sequence};
  TensorMap& counts = counting.counts;
  const auto is_counted = [&](const TensorValue& result) { return counted_.contains(result.name); };
  for (const TensorValue& result : done.results) {
    if (!is_counted(result)) continue;
    const AnswerCounts& layout = counted_.at(result.name);
    if (!counts.contains(result.name)) counts[result.name] = Tensor::zeros(layout.type());
    layout.add(result.value, counts.at(result.name));
  }
  std::erase_if(done.results, is_counted);
  if (!job.is_last_batch || !stage.is_last_task(job.call)) return;
  for (const auto& [name, value] : std::exchange(counts, {}))
    done.results.push_back({.sequence = job.sequence, .name = name, .value = value});
}

// All results are asked for before any is read, so that a GPU is waited for only once.
TensorMap LoadedStages::run_task(const TaskJob& job, Stage& stage, TaskDone& done) {
  TaskCall call = job.call;
  call.is_profiled = job.profiles;
  // What there is once a step is the same on all replicas.
  const bool is_silent = followed_.contains(job.stage) && !is_per_micro_batch(call.pass);
  TensorMap metrics;
  std::vector<Produced> partials;
  for (const auto& [output, value, is_borrowed] : stage.run(call, job.inputs)) {
    if (output.kind == OutputKind::partial) {
      partials.push_back({output, value});
    } else if (output.kind == OutputKind::metric) {
      metrics[output.name] = backend_.fetch(value);
    } else if (!is_silent) {
      Tensor copy =
          coder_.encode(job, stage.graph(call.graph), output, static_cast<int>(done.sends.size()), value);
      std::vector<TensorValue>& tensors = output.kind == OutputKind::send ? done.sends : done.results;
      tensors.push_back({.sequence = job.sequence,
                         .stage = output.stage,
                         .micro_batch = call.micro_batch,
                         .name = output.name,
                         .value = std::move(copy)});
    }
  }
  if (const auto sums = sums_.find({job.copy, job.stage}); sums != sums_.end())
    sums->second.take(job, partials, done);
  return metrics;
}

TaskDone LoadedStages::run(TaskJob& job) {
  Stage& stage = copies_.at(job.copy).stage(job.stage);
  timing_.reset();
  if (job.profiles) timing_ = Timing{.noted_ms = monotonic_ms()};
  copies_.at(job.copy).look_at_inputs(job.stage, job.inputs);
  coder_.decode(job, stage.graph(job.call.graph), job.inputs);
  if (job.call.pass == Pass::finish && sums_.contains({job.copy, job.stage}))
    sums_.at({job.copy, job.stage}).unslice(job.call.graph, job.inputs);

  TaskDone done;
  const TensorMap metrics = run_task(job, stage, done);
  note(kCoding);
  if (job.call.pass == Pass::finish) finish_step(job, done);
  backend_.await_fetches();
  if (!works_alone_) backend_.start();
  for (const auto& [name, value] : metrics) done.metrics[name] = value.at(0);
  if (reports_checksums_) {
    for (const TensorValue& sent : done.sends)
      done.checksums[sent.name] += static_cast<std::uint32_t>(Checksum().add(sent.value).value());
  }
  if (timing_) done.activities = std::move(timing_->seconds);
  timing_.reset();
  StepMemory& step = steps_.at({job.copy, job.stage});
  step.add(job, done);
  if (stage.is_last_task(job.call)) done.non_finite = step.finish(stage);
  count_answers(job, stage, done);
  if (followed_.contains(job.stage)) done.metrics.clear();
  return done;
}

TaskDone LoadedStages::run(const RestoreJob& job) {
  copies_.at(job.copy).restore(job);
  return {};
}

TaskDone LoadedStages::run(const UploadJob& job) {
  for (const std::string& name : std::get<UploadState>(job.order.work).names) {
    const StateKey key = StateKey::parse(name);
    if (means_ && key.kind == StateKey::Kind::change && means_->has(key.name))
      throw error(Code::protocol,
                  "it is asked for its gradients, though its plan sends those only to other clients");
  }
  return {.results =
              copies_.at(job.order.copy).upload(job.order, exchange_.value_or(Packing{}), followed_, spool_)};
}

TensorMap LoadedStages::mean_of_copies(int stage, const BlendJob& job) {
  TensorMap means;
  // One tensor at a time, since the sums take twice its memory.
  for (const std::string& name : copies_.at(0).stage(stage).updated_names()) {
    WeightedMean mean;
    for (size_t copy = 0; copy < std::min(copies_.size(), job.shares.size()); ++copy) {
      const TensorMap& changes = copies_[copy].changes(stage);
      // Without a share this client had no batch in the step, or was dropped, so its copy's changes are
      // stale.
      if (job.shares[copy] <= 0 || !changes.contains(name)) continue;
      mean.add(name, changes.at(name), job.shares[copy],
               copies_[copy].stage(stage).trains(name) ? job.factor : 1);
    }
    means.merge(mean.result());
  }
  return means;
}

// The copies share their state, so the update of the first serves them all.
TaskDone LoadedStages::run(const BlendJob& job) {
  TaskDone done;
  StageCopy& first = copies_.at(0);
  for (const int index : first.stage_indices()) {
    Stage& stage = first.stage(index);
    TensorMap mean;
    if (const auto given = job.changes.find(index); given != job.changes.end()) {
      for (const std::string& name : stage.updated_names()) {
        const Tensor& packed = given->second.at(StateKey{name, StateKey::Kind::change}.text());
        mean[name] = unpack(packed.moved_to(nullptr), stage.state().at(name).type());
      }
    } else if (means_ && !stage.updated_names().empty()) {
      mean = means_->take_mean(index);
    } else {
      mean = mean_of_copies(index, job);
    }
    take_norms(stage, index, mean, done);
    first.changes(index) = std::move(mean);
  }
  return done;
}

void LoadedStages::average_versions_into(StageCopy& copy) {
  for (const int index : copy.stage_indices()) {
    Stage& stage = copy.stage(index);
    for (const std::string& name : stage.updated_names()) {
      if (!stage.trains(name)) continue;
      WeightedMean mean;
      for (const StageCopy& version : copies_) mean.add(name, version.stage(index).state().at(name), 1);
      stage.overwrite(name, mean.result().at(name));
    }
  }
}

TaskDone LoadedStages::run(const UpdateJob& job) {
  StageCopy& copy = copies_.at(job.copy);
  if (has_versions_) {
    copy.catch_up_with(copies_.at(latest_));
    latest_ = job.copy;
  }
  copy.update(job);
  if (has_versions_ && job.aggregates) average_versions_into(copy);
  if (!works_alone_) backend_.start();
  return {};
}

}  // namespace baton
