#include "baton/agent/worker/replica_sums.h"

#include <algorithm>

#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/model/lot.h"

namespace baton {
namespace {

void check_slice(const Tensor& slice, const SumLayout& layout, int replica) {
  if (slice.type() == layout.slicing().type(replica)) return;
  throw error(Code::protocol, "a replica has sent {} as its sums, in place of {}", to_string(slice.type()),
              to_string(layout.slicing().type(replica)));
}

}  // namespace

ReplicaSums::ReplicaSums(const StageProgram& program, const Replicas& replicas) : replica_(program.replica) {
  for (const Graph& graph : program.graphs)
    graphs_.push_back({.deal = Deal(graph.lanes, replicas.speeds),
                       .layouts = SumLayout::all_of(graph, static_cast<int>(replicas.devices.size()))});
  for (const SumLayout& layout : graphs_.at(0).layouts) {
    for (int replica = 0; replica < layout.slicing().slices; ++replica)
      recycled_.emplace_back(layout.slicing().type(replica).bytes());
  }
}

void ReplicaSums::take(const TaskJob& job, const std::vector<Produced>& partials, TaskDone& done) {
  // It comes with each micro-batch, but a replica may have none.
  if (const auto lot = job.inputs.find(kLotInput); lot != job.inputs.end() && job.call.micro_batch == 0)
    done.sends.push_back({.sequence = job.sequence,
                          .stage = job.stage,
                          .name = kLotInput,
                          .value = lot->second.rows(0, LotLayout::kKeyWords)});
  if (partials.empty()) return;
  // The order before may have been given up halfway.
  if (sequence_ != job.sequence) open_.clear();
  sequence_ = job.sequence;
  const OfGraph& graph = graphs_.at(job.call.graph);
  const int index = graph.deal.index_of(job.call.micro_batch);
  if (job.call.micro_batch + 1 < graph.deal.portions().at(index).end()) return;

  for (const Produced& partial : partials) {
    const int bucket = partial.output.bucket;
    const SumLayout& layout = graph.layouts.at(bucket);
    OpenBucket& open = open_[{index, bucket}];
    for (auto replica = static_cast<int>(open.slices.size()); replica < layout.slicing().slices; ++replica)
      open.slices.push_back(recycled_tensor(layout.slicing().type(replica)));
    const SumLayout::Sum& sum = *std::ranges::find(layout.sums(), partial.output.name, &SumLayout::Sum::name);
    layout.slicing().scatter(partial.value, sum.first, open.slices);
    open.filled += sum.end - sum.first;
    if (open.filled == layout.slicing().elements) send(job, index, bucket, done);
  }
}

void ReplicaSums::send(const TaskJob& job, int portion, int bucket, TaskDone& done) {
  std::vector<Tensor> slices = std::move(open_.extract({portion, bucket}).mapped().slices);
  for (int replica = 0; replica < std::ssize(slices); ++replica) {
    if (slices[replica].elements() == 0) continue;
    done.slices.emplace_back(replica, TensorValue{.sequence = job.sequence,
                                                  .stage = job.stage,
                                                  .name = partial_slice_name(portion, bucket),
                                                  .value = std::move(slices[replica])});
  }
}

TaskDone ReplicaSums::run(const SumJob& job) {
  const cpu::KeepDenormals as_in_the_kernels;
  const OfGraph& graph = graphs_.at(job.graph);
  const std::vector<Deal::Portion>& portions = graph.deal.portions();
  const SumLayout& layout = graph.layouts.at(job.bucket);
  SumLayout::Running& running = running_[job.bucket];
  int next = job.first_portion;
  // The order before may have been given up halfway.
  if (next == 0 || portions.at(next - 1).lane != layout.lane()) running = {};
  for (const Tensor& slice : job.slices) {
    check_slice(slice, layout, replica_);
    layout.add(replica_, portions.at(next++), slice, running);
  }
  if (next < std::ssize(portions) && portions[next].lane == layout.lane()) return {};
  return {.sends = {{.sequence = job.sequence,
                     .stage = job.stage,
                     .name = total_slice_name(job.bucket, replica_),
                     .value = std::exchange(running.total, {})}}};
}

void ReplicaSums::unslice(int graph, TensorMap& inputs) const {
  const std::vector<SumLayout>& layouts = graphs_.at(graph).layouts;
  for (int bucket = 0; bucket < std::ssize(layouts); ++bucket) {
    const SumLayout& layout = layouts[bucket];
    std::vector<Tensor> slices(layout.slicing().slices);
    for (int replica = 0; replica < layout.slicing().slices; ++replica) {
      if (layout.slicing().size(replica) == 0) continue;
      slices[replica] = inputs.extract(total_slice_name(bucket, replica)).mapped();
      check_slice(slices[replica], layout, replica);
    }
    // The stage reads each straight into its arena. The layout outlives the step.
    for (const SumLayout::Sum& sum : layout.sums()) {
      inputs[sum.name] = computed_floats(
          sum.shape, [&layout, slices, start = sum.first](int64_t first, std::span<float> out) {
            layout.slicing().gather(slices, start + first, out);
          });
    }
  }
}

}  // namespace baton
