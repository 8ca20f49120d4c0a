#include "baton/orchestrator/planner/estimator.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/graph/accumulation_order.h"
#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// Handing a task to the engine and taking its result.
constexpr double kTaskS = 50e-6;
/// For a byte that crosses a cut: the engine's copy at one end, and encryption and sockets at both.
constexpr double kCopyS = 0.1e-9;
constexpr double kTransportS = 3e-9;
/// The same between two local agents, which copy it through shared memory.
constexpr double kSharedMemoryS = 0.5e-9;
/// For a byte of a replica's sums, each time that it is copied to new memory or added.
constexpr double kSumS = 0.25e-9;
/// For a byte of frozen weights that is read from the system's cache of files.
constexpr double kStreamS = 0.3e-9;

}  // namespace

Estimator::Worker Estimator::make_worker(const Experiment& experiment, const Catalog& catalog,
                                         const Fleet& fleet, const Device& device) const {
  constexpr double kOrdinaryUpdateS = 0.5e-9;
  const auto found = fleet.profiles.find(device.name);
  const Profile& profile =
      found == fleet.profiles.end() ? Profile{.update_s = kOrdinaryUpdateS} : found->second;
  const std::vector<double> seconds = fleet.kernel_seconds(experiment, catalog, device);
  const auto total = [&](const Piece::Kernels& kernels) {
    double sum = 0;
    for (const auto& [kernel, runs] : kernels) sum += seconds[kernel] * runs;
    return sum;
  };
  const auto lacks = [&](const Piece& piece) {
    return std::ranges::any_of(profile.lacks,
                               [&](const std::string& name) { return piece.primitives.contains(name); });
  };
  const auto forward_seconds = [&](const Piece& piece) { return total(piece.forward_kernels); };
  const auto deferred_seconds = [&](const Piece& piece) { return total(piece.deferred_kernels); };
  const auto lane_seconds = [&](const Piece& piece) {
    return forward_seconds(piece) + total(piece.backward_kernels) + deferred_seconds(piece);
  };
  const auto once_seconds = [&](const Piece& piece) {
    return total(piece.once_kernels) + (piece.trained_values * profile.update_s);
  };
  return {.lane_s = RunningSums(costs_, lane_seconds),
          .forward_s = RunningSums(costs_, forward_seconds),
          .deferred_s = RunningSums(costs_, deferred_seconds),
          .once_s = RunningSums(costs_, once_seconds),
          .lacking = RunningSums(costs_, lacks),
          .pace = fleet.pace(device),
          .local_threads = device.is_local() ? static_cast<double>(experiment.local_threads(device)) : 0,
          .room = {.is_gpu = !runs_on_cpu(found == fleet.profiles.end() ? device.backend : profile.backend),
                   .lacks_disk = device.is_browser()},
          .owns_data = std::ranges::count(experiment.owned, device.name, &OwnedBlock::device) > 0,
          .shares_links = device.emulation.bytes_per_s == 0,
          .uplink = fleet.link(experiment, Party::orchestrator(), Party::device(device.name))};
}

Estimator::Estimator(const Experiment& experiment, const Costs& costs, const Catalog& catalog,
                     const Fleet& fleet, const std::vector<Offer>& offers, int micro_batches)
    : costs_(costs),
      micro_batches_(micro_batches),
      lanes_(split_batch(costs.samples, micro_batches)),
      cores_(available_cores()),
      memory_(costs, micro_batches),
      backward_(costs, &Piece::has_backward) {
  const std::optional<Clients>& clients = experiment.clients;
  if (clients && clients->take_turns()) {
    turns_ = static_cast<double>(clients->chosen());
  } else if (clients) {
    served_ = static_cast<double>(std::min<int64_t>(clients->chosen(), clients->server_copies()));
  }
  Names names;
  for (const Offer& offer : offers) {
    const bool is_group = clients && offer.device == clients->group;
    // A group is as slow as its slowest client.
    std::optional<Worker> slowest;
    for (const std::string& name : is_group ? clients->seats : Names{offer.device}) {
      Worker worker = make_worker(experiment, catalog, fleet, experiment.device(name));
      if (slowest && slowest->lane_s.total() * slowest->pace >= worker.lane_s.total() * worker.pace) continue;
      slowest = std::move(worker);
      names.resize(devices_.size());
      names.push_back(name);
    }
    Worker& worker = devices_.emplace_back(std::move(slowest).value_or(Worker{}));
    worker.is_group = is_group;
    if (offer.memory_bytes > 0) worker.room.bytes = static_cast<double>(offer.memory_bytes - kAgentBytes);
    if (clients && !clients->take_turns() && !is_group) worker.room.copies = clients->server_copies();
  }
  // A link that was not timed counts as if it went by way of the orchestrator.
  for (const Worker& a : devices_) {
    for (const Worker& b : devices_)
      links_.push_back(
          {std::min(a.uplink.bytes_per_s, b.uplink.bytes_per_s), a.uplink.latency_s + b.uplink.latency_s});
  }
  std::map<Party, size_t> indices;
  for (size_t index = 0; index < names.size(); ++index) {
    // A device that is offered twice stands for another like it, on a machine of its own.
    if (!indices.emplace(Party::device(names[index]), index).second) devices_[index].local_threads = 0;
  }
  for (const auto& [ends, speed] : fleet.links) {
    if (!indices.contains(ends.first) || !indices.contains(ends.second)) continue;
    const size_t a = indices.at(ends.first);
    const size_t b = indices.at(ends.second);
    links_[(a * devices_.size()) + b] = links_[(b * devices_.size()) + a] = speed;
  }
}

// The slices of a sum grow with the square of the replicas, and so does the time of an estimate.
int Estimator::most_replicas() const {
  constexpr int64_t kMostWithDividedGroups = 16;
  if (!costs_.allows_replicas) return 1;
  const int64_t micro_batches = std::min<int64_t>(micro_batches_, costs_.samples);
  const int64_t groups = ceil_div(micro_batches, accumulation_group(micro_batches));
  return static_cast<int>(std::max(groups, std::min(micro_batches, kMostWithDividedGroups)));
}

void Estimator::add_wire(int from, int to, double seconds) {
  auto wire = std::ranges::find(wires_, std::pair{from, to}, &Wire::ends);
  if (wire == wires_.end()) wire = wires_.insert(wires_.end(), Wire{.ends = {from, to}});
  wire->seconds += seconds;
}

void Estimator::add_transport(int from, int to, double bytes) {
  const int local_ends =
      (devices_[from].local_threads > 0 ? 1 : 0) + (devices_[to].local_threads > 0 ? 1 : 0);
  local_cpu_s_ += bytes * served_ * (local_ends == 2 ? kSharedMemoryS : kTransportS * local_ends / 2);
}

double Estimator::lane_seconds(int device, int begin, int end) const {
  double seconds = devices_[device].lane_s.between(begin, end) +
                   (sizes().end_bytes(begin, end) * costs_.micro_batches * kCopyS);
  if (result_.devices[device].thrift >= Thrift::recomputes)
    seconds += devices_[device].forward_s.between(begin, end);
  if (result_.devices[device].streams_frozen) {
    const double passes = backward_.between(begin, end) > 0 ? 2 : 1;
    seconds += passes * micro_batches_ * sizes().frozen().between(begin, end) * kStreamS;
  }
  return seconds;
}

void Estimator::deal_out(std::span<const Slice> slices, size_t index) {
  const Slice& slice = slices[index];
  const int begin = begin_of(slices, index);
  // The shares keep their memory, since this runs for each placement that is tried.
  StageTiming& timing = timings_[index] = {.shares = std::move(timings_[index].shares)};
  timing.shares.clear();
  for (int replica = 0; replica < slice.replicas(); ++replica) {
    const int device = slice.replica(replica);
    const double seconds = lane_seconds(device, begin, slice.end) * devices_[device].pace;
    timing.shares.push_back({.device = device, .work_s = (seconds / micro_batches_) + (2 * kTaskS)});
  }
  Ints& speeds = result_.stages[index].speeds = slice.speeds;
  if (slice.others.empty()) {
    timing.shares[0].micro_batches = micro_batches_;
    return;
  }
  // With the same deal, nothing crosses a link between two stages on the same devices.
  if (speeds.empty() && index > 0 && slices[index - 1].has_devices_of(slice))
    speeds = result_.stages[index - 1].speeds;
  const double fastest_s = std::ranges::min(timing.shares, {}, &StageShare::work_s).work_s;
  for (size_t replica = speeds.size(); replica < timing.shares.size(); ++replica)
    speeds.push_back(
        std::max<int64_t>(1, std::llround(Deal::kTopSpeed * fastest_s / timing.shares[replica].work_s)));
  timing.deal = Deal(lanes_, speeds);
  for (const Deal::Portion& portion : timing.deal.portions()) {
    StageShare& share = timing.shares[portion.replica];
    if (share.portions++ == 0) timing.lag = portion.first;
    share.micro_batches += portion.count;
  }
}

void Estimator::time_work(int begin, int end, StageTiming& timing) {
  timing.is_frozen = backward_.between(begin, end) == 0 && sizes().updated().between(begin, end) == 0;
  for (const StageShare& share : timing.shares) {
    const Worker& worker = devices_[share.device];
    const double part = static_cast<double>(share.micro_batches) / micro_batches_;
    const double once_s = worker.once_s.between(begin, end);
    const double seconds = (lane_seconds(share.device, begin, end) * part) + once_s;
    result_.devices[share.device].busy_s += seconds * worker.pace * repeats_of(share.device);
    local_cpu_s_ += seconds * worker.local_threads * served_;
    DeviceTimes& times = times_[share.device];
    times.once_s += once_s * worker.pace * repeats_of(share.device);
    const double load_s = share.work_s * share.micro_batches * repeats_of(share.device);
    times.load_s += load_s;
    if (timing.is_frozen) {
      times.frozen_s += load_s;
    } else {
      times.each_s += share.work_s;
    }
    add_wire(-1, share.device, sizes().fed().between(begin, end) * part / worker.uplink.bytes_per_s);
    if (share.micro_batches > 0) timing.work_s = std::max(timing.work_s, share.work_s);
    timing.interval_s = std::max(timing.interval_s, share.work_s * part);
  }
}

// The gradients of the first few pieces are there only when the backward pass of the others is over, and all
// that can hide their way is the backward pass of those before them.
double Estimator::sending_tail_seconds(int begin, int end, const StageShare& share, double byte_s) const {
  const Worker& worker = devices_[share.device];
  double tail_s = SumLayout::least_bucket_bytes(sizes().updated().between(begin, end)) * byte_s;
  for (int count = end - begin; count > 0; count /= 2) {
    const int last = begin + count - 1;
    const double hidden_s = (worker.lane_s.between(begin, last) - worker.forward_s.between(begin, last)) *
                            worker.pace / micro_batches_;
    tail_s = std::max(tail_s, (sizes().updated().between(begin, last + 1) * byte_s) - hidden_s);
  }
  return tail_s;
}

// A replica sends a round of slices for each of its portions, and a last one with its totals. They leave
// while it works, if its links keep up.
void Estimator::time_sums(int begin, int end, StageTiming& timing) {
  const auto replicas = static_cast<double>(timing.shares.size());
  const auto lanes = static_cast<double>(lanes_.size());
  const double bytes = sizes().updated().between(begin, end);
  if (replicas == 1 || bytes == 0) return;
  for (const StageShare& share : timing.shares) {
    const Worker& worker = devices_[share.device];
    const double rounds = share.portions + lanes;
    double round_s = 0;
    double latency_s = 0;
    for (const StageShare& other : timing.shares) {
      if (other.device == share.device) continue;
      const LinkSpeed& speed = link(share.device, other.device);
      const double seconds = bytes / replicas / speed.bytes_per_s;
      round_s = worker.shares_links ? round_s + seconds : std::max(round_s, seconds);
      latency_s = std::max(latency_s, speed.latency_s);
      add_transport(share.device, other.device, rounds * bytes / replicas);
    }
    // Nothing leaves before the last micro-batch of its first portion.
    const double hidden_s =
        share.work_s * (1 + (share.micro_batches * (1 - (1.0 / std::max(1, share.portions)))));
    const double waiting_s = std::max(sending_tail_seconds(begin, end, share, (1 + lanes) * round_s / bytes),
                                      (rounds * round_s) - hidden_s) +
                             (2 * (latency_s + kTaskS));
    timing.summing_s = std::max(timing.summing_s, waiting_s);

    const double added = (static_cast<double>(timing.deal.portions().size()) - lanes) / replicas;
    const double copying_s = (rounds + added) * bytes * kSumS;
    result_.devices[share.device].busy_s += copying_s * worker.pace;
    times_[share.device].load_s += copying_s * worker.pace;
    if (worker.local_threads > 0) local_cpu_s_ += copying_s;
  }
}

void Estimator::time_cut(const Piece& last, StageTiming& timing, const StageTiming& next) {
  const double bytes = last.forward_bytes + last.backward_bytes;
  const auto cross = [&](int from, int to, double part) {
    if (from == to) return;
    const LinkSpeed& speed = link(from, to);
    add_wire(from, to, last.forward_bytes * part / speed.bytes_per_s);
    add_wire(to, from, last.backward_bytes * part / speed.bytes_per_s);
    add_transport(from, to, bytes * part);
    timing.hop_s =
        std::max(timing.hop_s, (bytes / speed.bytes_per_s / micro_batches_) + (2 * speed.latency_s));
  };
  const int all = std::min<int>(micro_batches_, static_cast<int>(costs_.samples));
  for (int first = 0; first < all;) {
    const auto portion_in = [&](const StageTiming& stage) {
      return stage.shares.size() == 1 ? Deal::Portion{.count = all} : stage.deal.portion_of(first);
    };
    const Deal::Portion from = portion_in(timing);
    const Deal::Portion to = portion_in(next);
    const int end = std::min(from.end(), to.end());
    cross(timing.shares[from.replica].device, next.shares[to.replica].device,
          static_cast<double>(end - first) / all);
    first = end;
  }
}

void Estimator::time_stages(std::span<const Slice> slices) {
  for (size_t index = 0; index < slices.size(); ++index) {
    const int begin = begin_of(slices, index);
    deal_out(slices, index);
    time_work(begin, slices[index].end, timings_[index]);
    time_sums(begin, slices[index].end, timings_[index]);
    if (index > 0) time_cut(costs_.pieces[begin - 1], timings_[index - 1], timings_[index]);
  }
}

// A micro-batch goes down a chain of stages and back. A frozen stage works ahead, and so is in none, and
// two models run beside each other.
void Estimator::time_chains(std::span<const Slice> slices) {
  for (size_t index = 0; index < slices.size(); ++index) {
    StageTiming& timing = timings_[index];
    const int begin = begin_of(slices, index);
    const int end = slices[index].end;
    const int device = slices[index].device;
    const double all_s = std::max(lane_seconds(device, begin, end), 1e-12);
    timing.forward_part = devices_[device].forward_s.between(begin, end) / all_s;
    timing.is_chained =
        index + 1 < slices.size() && backward_.between(begin, end) > 0 && !costs_.pieces[end - 1].ends_part;
    if (index == 0 || !timings_[index - 1].is_chained) continue;
    const bool defers =
        result_.devices[device].thrift <= Thrift::postpones_nothing && !costs_.updates_per_layer;
    if (defers) timing.deferred_part = devices_[device].deferred_s.between(begin, end) / all_s;
    const StageTiming& before = timings_[index - 1];
    const double forward_s = before.work_s * before.forward_part;
    timing.start_s = before.start_s + forward_s + (before.hop_s / 2);
    timing.tail_s = before.tail_s + before.awaited_s() - forward_s + (before.hop_s / 2);
  }
  for (size_t index = slices.size() - 1; index-- > 0;) {
    StageTiming& timing = timings_[index];
    const StageTiming& after = timings_[index + 1];
    if (timing.is_chained) timing.after_s = timing.hop_s + after.awaited_s() + after.after_s;
  }
}

double Estimator::lag_seconds(size_t index) const {
  const auto behind = [&](const StageTiming& other) {
    return std::max(0, timings_[index].lag - other.lag) * other.interval_s * (1 - other.forward_part);
  };
  const double of_earlier = index > 0 && timings_[index - 1].is_chained ? behind(timings_[index - 1]) : 0;
  return std::max(of_earlier, timings_[index].is_chained ? behind(timings_[index + 1]) : 0);
}

double Estimator::seconds_until_done(size_t index, const StageShare& share) const {
  const StageTiming& timing = timings_[index];
  const Estimate::Stage& stage = result_.stages[index];
  const DeviceTimes& times = times_[share.device];
  if (costs_.is_async)
    return std::max(times.load_s + times.once_s,
                    ((share.work_s * share.micro_batches) + timing.after_s + times.once_s) / stage.versions);
  if (timing.is_frozen) return times.load_s;
  // A stage waits for its first input, then for its first external error and its last, as far as other
  // micro-batches do not fill those gaps. In the end it waits for the stages before it.
  const Thrift thrift = result_.devices[share.device].thrift;
  const double in_flight = stage.in_flight(thrift);
  const double ahead_s = (in_flight - 1) * share.work_s;
  const double gaps_s = std::max(0.0, timing.after_s - (ahead_s * timing.forward_part)) +
                        std::max(0.0, timing.after_s - (ahead_s * (1 - timing.forward_part)));
  const int left_over = 1 + (thrift == Thrift::none ? stage.postponed : 0);
  const double ends_s =
      timing.start_s + std::max(0.0, timing.tail_s - (left_over * share.work_s * timing.deferred_part));
  const double filled_s = times.each_s - share.work_s + times.frozen_s;
  const double idle_s = ends_s + lag_seconds(index) + std::min(timing.after_s, gaps_s) - filled_s;
  return std::max(times.load_s + std::max(0.0, idle_s),
                  ends_s + (share.micro_batches / in_flight * (share.work_s + timing.after_s)));
}

void Estimator::time_step(std::span<const Slice> slices) {
  const double count = micro_batches_;
  double step_s = 0;
  const auto consider = [&](double seconds, int a, int b) {
    if (seconds <= step_s) return;
    step_s = seconds;
    result_.bottleneck = {a, b};
  };
  double path_s = 0;
  double longest_s = 0;
  double end_s = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    const StageTiming& timing = timings_[index];
    path_s = std::max(path_s, timing.awaited_s() + timing.after_s);
    // A stage's replicas sum while the stages before it end their backward passes.
    const double summing_s = std::max(0.0, timing.summing_s - timing.tail_s);
    if (timing.shares.size() > 1) consider(summing_s, timing.shares[0].device, timing.shares[1].device);
    for (const StageShare& share : timing.shares) {
      const DeviceTimes& times = times_[share.device];
      consider(times.load_s + (costs_.is_async ? times.once_s : 0), share.device, share.device);
      longest_s = std::max(longest_s, seconds_until_done(index, share));
      // All wait for the last gradient norm, and then update. A later stage has until its next input for
      // that.
      // Frozen work hides only one way of the sums, since its device adds nothing meanwhile.
      const double closing_s =
          std::max(summing_s / 2, summing_s - times.frozen_s) + std::max(0.0, times.once_s - timing.start_s);
      if (!costs_.is_async) end_s = std::max(end_s, closing_s + kTaskS);
    }
  }
  for (const Wire& wire : wires_) {
    consider(wire.seconds, wire.ends.first, wire.ends.second);
    const bool is_in_the_way = !costs_.is_async && wire.ends.first >= 0;
    longest_s = std::max(
        {longest_s, wire.seconds, is_in_the_way ? (wire.seconds * (count - 1) / count) + path_s : 0});
  }
  const double own_s = longest_s + end_s;
  if (local_cpu_s_ / cores_ > own_s) result_.bottleneck = {-1, -1};
  result_.step_s = std::max(own_s, local_cpu_s_ / cores_) * turns_;
}

const Estimate& Estimator::estimate(std::span<const Slice> slices) {
  result_.excess = 0;
  result_.lacking = 0;
  result_.stages.resize(slices.size());
  result_.devices.assign(devices_.size(), {});
  timings_.resize(slices.size());
  const auto time = [&] {
    wires_.clear();
    times_.assign(devices_.size(), {});
    local_cpu_s_ = 0;
    for (Estimate::Load& load : result_.devices) load.busy_s = 0;
    time_stages(slices);
    time_chains(slices);
  };
  time();
  double slowest_wire_s = 0;
  for (const Wire& wire : wires_) slowest_wire_s = std::max(slowest_wire_s, wire.seconds);
  const TimedStages stages{slices, timings_};
  memory_.choose_in_flight(stages, slowest_wire_s, result_);
  for (const Slice& slice : slices) {
    for (int replica = 0; replica < slice.replicas(); ++replica)
      memory_.fit(stages, slice.replica(replica), devices_[slice.replica(replica)].room, result_);
  }
  // Thrift and streaming cost time, so the stages are timed again.
  if (std::ranges::any_of(result_.devices, [](const Estimate::Load& load) {
        return load.thrift >= Thrift::fewer_in_flight || load.streams_frozen;
      }))
    time();
  time_step(slices);
  for (size_t index = 0; index < slices.size(); ++index) {
    for (const StageShare& share : timings_[index].shares)
      result_.lacking += static_cast<int>(
          devices_[share.device].lacking.between(begin_of(slices, index), slices[index].end));
  }
  return result_;
}

}  // namespace baton
