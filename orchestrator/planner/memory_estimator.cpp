#include "baton/orchestrator/planner/memory_estimator.h"

#include "baton/engine/graph/shared_sums.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

MemoryEstimator::MemoryEstimator(const Costs& costs, int micro_batches)
    : costs_(costs),
      micro_batches_(micro_batches),
      lanes_(static_cast<double>(split_batch(costs.samples, micro_batches).size())),
      sizes_(costs, micro_batches) {}

void MemoryEstimator::choose_in_flight(TimedStages stages, double slowest_wire_s, Estimate& estimate) const {
  const auto [slices, timings] = stages;
  double slowest_s = std::max(1e-9, slowest_wire_s / micro_batches_);
  int lag = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    slowest_s = std::max(slowest_s, timings[index].interval_s);
    lag = std::max(lag, timings[index].lag);
  }
  bool has_replicas = false;
  int most_sent = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    const StageTiming& timing = timings[index];
    const auto ahead = static_cast<int>(slices.size() - index);
    const int most = std::ranges::max(timing.shares, {}, &StageShare::micro_batches).micro_batches;
    // One more than fills the round trip, for when a stage is a little late. Replicas mostly take whole
    // groups, so more must be under way before all of them have work.
    const double filling =
        timing.after_s > 0 ? 1 + lag + std::ceil((timing.work_s + timing.after_s) / slowest_s) : 1;
    Estimate::Stage& stage = estimate.stages[index];
    stage.wanted = std::min(most, std::max(ahead, static_cast<int>(std::min<double>(filling, most))));
    stage.lean = std::min(most, ahead);
    // For less, the memory is better left free.
    constexpr double kLeastDeferredPart = 0.1;
    const bool postpones = timing.deferred_part > kLeastDeferredPart && !costs_.is_async;
    const double filling_tail =
        postpones ? std::ceil(timing.tail_s / (timing.work_s * timing.deferred_part)) : 0;
    stage.postponed = static_cast<int>(std::clamp<double>(filling_tail - 1, 0, most - stage.wanted));
    stage.versions = costs_.is_async ? ahead : 1;
    // It takes its micro-batches in order, while all replicas before it send theirs at once.
    const auto replicas = static_cast<int>(timing.shares.size());
    has_replicas |= replicas > 1;
    // So does one behind frozen layers that work ahead on its own devices.
    const bool is_behind_frozen =
        index > 0 && timings[index - 1].is_frozen && slices[index - 1].has_devices_of(slices[index]);
    stage.further_inputs = has_replicas || is_behind_frozen ? std::max(0, std::min(most, most_sent) - 2) : 0;
    // A frozen stage waits for nothing.
    most_sent = std::max(most_sent, timing.is_chained ? replicas * stage.wanted : micro_batches_);
  }
}

bool MemoryEstimator::count_bytes(TimedStages stages, int device, const DeviceRoom& room,
                                  Estimate& estimate) const {
  const auto [slices, timings] = stages;
  Estimate::Load& load = estimate.devices[device];
  load.bytes = 1;  // Above 0 marks the device as used.
  for (size_t index = 0; index < slices.size(); ++index) {
    if (!slices[index].has(device)) continue;
    const int begin = begin_of(slices, index);
    const int end = slices[index].end;
    if (const std::vector<StageShare>& shares = timings[index].shares; shares.size() > 1) {
      // A replica holds its gradients dense, and their totals beside them.
      const double waiting = waiting_sums(std::ranges::find(shares, device, &StageShare::device)->portions,
                                          static_cast<double>(timings[index].deal.portions().size()),
                                          static_cast<double>(shares.size()), lanes_);
      load.bytes += (sizes_.updated().between(begin, end) * ((2 * lanes_) + waiting)) -
                    sizes_.gradients().between(begin, end);
    } else if (room.is_gpu) {
      // A GPU holds them dense too.
      load.bytes += sizes_.updated().between(begin, end) - sizes_.gradients().between(begin, end);
    }
    if (begin > 0)
      load.bytes +=
          estimate.stages[index].further_inputs * costs_.pieces[begin - 1].forward_bytes / micro_batches_;
    if (room.lacks_disk) load.bytes += sizes_.frozen_bytes(begin, end, false);
    const StageForm form{.in_flight = estimate.stages[index].in_flight(load.thrift),
                         .recomputes = load.thrift >= Thrift::recomputes,
                         .versions = estimate.stages[index].versions,
                         .copies = room.copies};
    load.bytes += sizes_.frozen_bytes(begin, end, load.streams_frozen) + sizes_.stage_bytes(begin, end, form);
  }
  return load.bytes <= room.bytes;
}

void MemoryEstimator::fit(TimedStages stages, int device, const DeviceRoom& room, Estimate& estimate) const {
  Estimate::Load& load = estimate.devices[device];
  // A device with several stages is fitted once, for all of them.
  if (load.bytes > 0) return;
  const auto fits_with = [&](Thrift thrift) {
    load.thrift = thrift;
    return count_bytes(stages, device, room, estimate);
  };
  constexpr std::array kThrifts = {Thrift::none, Thrift::postpones_nothing, Thrift::fewer_in_flight,
                                   Thrift::recomputes, Thrift::one_in_flight};
  // In the order of fit_device().
  for (const bool streams : {false, true}) {
    load.streams_frozen = streams;
    if (std::ranges::any_of(kThrifts, fits_with) || sizes_.frozen().total() == 0 || room.is_gpu) break;
  }
  if (load.bytes > room.bytes) estimate.excess += (load.bytes - room.bytes) / (room.bytes + kAgentBytes);
}

}  // namespace baton
