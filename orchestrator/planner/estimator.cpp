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

int begin_of(std::span<const Slice> slices, size_t index) { return index == 0 ? 0 : slices[index - 1].end; }

}  // namespace

int Estimate::Stage::in_flight(Thrift thrift) const {
  if (thrift == Thrift::none) return wanted + postponed;
  if (thrift == Thrift::postpones_nothing) return wanted;
  return thrift == Thrift::one_in_flight ? 1 : lean;
}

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
          .room_bytes = INFINITY,
          .local_threads = device.is_local() ? static_cast<double>(experiment.local_threads(device)) : 0,
          .is_gpu = !runs_on_cpu(found == fleet.profiles.end() ? device.backend : profile.backend),
          .lacks_disk = device.is_browser(),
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
      sizes_(costs, micro_batches),
      backward_(costs, &Piece::has_backward) {
  const std::optional<Clients>& clients = experiment.clients;
  if (clients && clients->take_turns()) {
    turns_ = static_cast<double>(clients->chosen());
  } else if (clients) {
    served_ = static_cast<double>(std::min<int64_t>(clients->chosen(), clients->server_copies()));
    copies_ = clients->server_copies();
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
    if (offer.memory_bytes > 0) worker.room_bytes = static_cast<double>(offer.memory_bytes - kAgentBytes);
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
                   (sizes_.end_bytes(begin, end) * costs_.micro_batches * kCopyS);
  if (result_.devices[device].thrift >= Thrift::recomputes)
    seconds += devices_[device].forward_s.between(begin, end);
  if (result_.devices[device].streams_frozen) {
    const double passes = backward_.between(begin, end) > 0 ? 2 : 1;
    seconds += passes * micro_batches_ * sizes_.frozen().between(begin, end) * kStreamS;
  }
  return seconds;
}

void Estimator::deal_out(std::span<const Slice> slices, size_t index) {
  const Slice& slice = slices[index];
  const int begin = begin_of(slices, index);
  // The shares keep their memory, since this runs for each placement that is tried.
  Timing& timing = timings_[index] = {.shares = std::move(timings_[index].shares)};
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
  const double fastest_s = std::ranges::min(timing.shares, {}, &Share::work_s).work_s;
  for (size_t replica = speeds.size(); replica < timing.shares.size(); ++replica)
    speeds.push_back(
        std::max<int64_t>(1, std::llround(Deal::kTopSpeed * fastest_s / timing.shares[replica].work_s)));
  timing.deal = Deal(lanes_, speeds);
  for (const Deal::Portion& portion : timing.deal.portions()) {
    Share& share = timing.shares[portion.replica];
    if (share.portions++ == 0) timing.lag = portion.first;
    share.micro_batches += portion.count;
  }
}

void Estimator::time_work(int begin, int end, Timing& timing) {
  timing.is_frozen = backward_.between(begin, end) == 0 && sizes_.updated().between(begin, end) == 0;
  for (const Share& share : timing.shares) {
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
    add_wire(-1, share.device, sizes_.fed().between(begin, end) * part / worker.uplink.bytes_per_s);
    if (share.micro_batches > 0) timing.work_s = std::max(timing.work_s, share.work_s);
    timing.interval_s = std::max(timing.interval_s, share.work_s * part);
  }
}

// The gradients of the first few pieces are there only when the backward pass of the others is over, and all
// that can hide their way is the backward pass of those before them.
double Estimator::sending_tail_seconds(int begin, int end, const Share& share, double byte_s) const {
  const Worker& worker = devices_[share.device];
  double tail_s = SumLayout::least_bucket_bytes(sizes_.updated().between(begin, end)) * byte_s;
  for (int count = end - begin; count > 0; count /= 2) {
    const int last = begin + count - 1;
    const double hidden_s = (worker.lane_s.between(begin, last) - worker.forward_s.between(begin, last)) *
                            worker.pace / micro_batches_;
    tail_s = std::max(tail_s, (sizes_.updated().between(begin, last + 1) * byte_s) - hidden_s);
  }
  return tail_s;
}

// A replica sends a round of slices for each of its portions, and a last one with its totals. They leave
// while it works, if its links keep up.
void Estimator::time_sums(int begin, int end, Timing& timing) {
  const auto replicas = static_cast<double>(timing.shares.size());
  const auto lanes = static_cast<double>(lanes_.size());
  const double bytes = sizes_.updated().between(begin, end);
  if (replicas == 1 || bytes == 0) return;
  for (const Share& share : timing.shares) {
    const Worker& worker = devices_[share.device];
    const double rounds = share.portions + lanes;
    double round_s = 0;
    double latency_s = 0;
    for (const Share& other : timing.shares) {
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

void Estimator::time_cut(const Piece& last, Timing& timing, const Timing& next) {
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
    const auto portion_in = [&](const Timing& stage) {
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
    Timing& timing = timings_[index];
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
    const Timing& before = timings_[index - 1];
    const double forward_s = before.work_s * before.forward_part;
    timing.start_s = before.start_s + forward_s + (before.hop_s / 2);
    timing.tail_s = before.tail_s + before.awaited_s() - forward_s + (before.hop_s / 2);
  }
  for (size_t index = slices.size() - 1; index-- > 0;) {
    Timing& timing = timings_[index];
    const Timing& after = timings_[index + 1];
    if (timing.is_chained) timing.after_s = timing.hop_s + after.awaited_s() + after.after_s;
  }
}

double Estimator::lag_seconds(size_t index) const {
  const auto behind = [&](const Timing& other) {
    return std::max(0, timings_[index].lag - other.lag) * other.interval_s * (1 - other.forward_part);
  };
  const double of_earlier = index > 0 && timings_[index - 1].is_chained ? behind(timings_[index - 1]) : 0;
  return std::max(of_earlier, timings_[index].is_chained ? behind(timings_[index + 1]) : 0);
}

void Estimator::choose_in_flight(std::span<const Slice> slices) {
  double slowest_s = 1e-9;
  int lag = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    slowest_s = std::max(slowest_s, timings_[index].interval_s);
    lag = std::max(lag, timings_[index].lag);
  }
  for (const Wire& wire : wires_) slowest_s = std::max(slowest_s, wire.seconds / micro_batches_);
  bool has_replicas = false;
  int most_sent = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    const Timing& timing = timings_[index];
    const auto ahead = static_cast<int>(slices.size() - index);
    const int most = std::ranges::max(timing.shares, {}, &Share::micro_batches).micro_batches;
    // One more than fills the round trip, for when a stage is a little late. Replicas mostly take whole
    // groups, so more must be under way before all of them have work.
    const double filling =
        timing.after_s > 0 ? 1 + lag + std::ceil((timing.work_s + timing.after_s) / slowest_s) : 1;
    Estimate::Stage& stage = result_.stages[index];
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
        index > 0 && timings_[index - 1].is_frozen && slices[index - 1].has_devices_of(slices[index]);
    stage.further_inputs = has_replicas || is_behind_frozen ? std::max(0, std::min(most, most_sent) - 2) : 0;
    // A frozen stage waits for nothing.
    most_sent = std::max(most_sent, timing.is_chained ? replicas * stage.wanted : micro_batches_);
  }
}

bool Estimator::count_bytes(std::span<const Slice> slices, int device) {
  Estimate::Load& load = result_.devices[device];
  const Worker& worker = devices_[device];
  load.bytes = 1;  // Above 0 marks the device as used.
  for (size_t index = 0; index < slices.size(); ++index) {
    if (!slices[index].has(device)) continue;
    const int begin = begin_of(slices, index);
    const int end = slices[index].end;
    if (const std::vector<Share>& shares = timings_[index].shares; shares.size() > 1) {
      // A replica holds its gradients dense, and their totals beside them.
      const auto lanes = static_cast<double>(lanes_.size());
      const double waiting = waiting_sums(std::ranges::find(shares, device, &Share::device)->portions,
                                          static_cast<double>(timings_[index].deal.portions().size()),
                                          static_cast<double>(shares.size()), lanes);
      load.bytes += (sizes_.updated().between(begin, end) * ((2 * lanes) + waiting)) -
                    sizes_.gradients().between(begin, end);
    } else if (worker.is_gpu) {
      // A GPU holds them dense too.
      load.bytes += sizes_.updated().between(begin, end) - sizes_.gradients().between(begin, end);
    }
    if (begin > 0)
      load.bytes +=
          result_.stages[index].further_inputs * costs_.pieces[begin - 1].forward_bytes / micro_batches_;
    if (worker.lacks_disk) load.bytes += sizes_.frozen_bytes(begin, end, false);
    const StageForm form{.in_flight = result_.stages[index].in_flight(load.thrift),
                         .recomputes = load.thrift >= Thrift::recomputes,
                         .versions = result_.stages[index].versions,
                         .copies = worker.is_group ? 1 : copies_};
    load.bytes += sizes_.frozen_bytes(begin, end, load.streams_frozen) + sizes_.stage_bytes(begin, end, form);
  }
  return load.bytes <= worker.room_bytes;
}

void Estimator::fit_memory(std::span<const Slice> slices, int device) {
  Estimate::Load& load = result_.devices[device];
  // A device with several stages is fitted once, for all of them.
  if (load.bytes > 0) return;
  const Worker& worker = devices_[device];
  const auto fits_with = [&](Thrift thrift) {
    load.thrift = thrift;
    return count_bytes(slices, device);
  };
  constexpr std::array kThrifts = {Thrift::none, Thrift::postpones_nothing, Thrift::fewer_in_flight,
                                   Thrift::recomputes, Thrift::one_in_flight};
  // In the order of fit_device().
  for (const bool streams : {false, true}) {
    load.streams_frozen = streams;
    if (std::ranges::any_of(kThrifts, fits_with) || sizes_.frozen().total() == 0 || worker.is_gpu) break;
  }
  if (load.bytes > worker.room_bytes)
    result_.excess += (load.bytes - worker.room_bytes) / (worker.room_bytes + kAgentBytes);
}

double Estimator::seconds_until_done(size_t index, const Share& share) const {
  const Timing& timing = timings_[index];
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
    const Timing& timing = timings_[index];
    path_s = std::max(path_s, timing.awaited_s() + timing.after_s);
    // A stage's replicas sum while the stages before it end their backward passes.
    const double summing_s = std::max(0.0, timing.summing_s - timing.tail_s);
    if (timing.shares.size() > 1) consider(summing_s, timing.shares[0].device, timing.shares[1].device);
    for (const Share& share : timing.shares) {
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
  choose_in_flight(slices);
  for (const Slice& slice : slices) {
    for (int replica = 0; replica < slice.replicas(); ++replica) fit_memory(slices, slice.replica(replica));
  }
  // Thrift and streaming cost time, so the stages are timed again.
  if (std::ranges::any_of(result_.devices, [](const Estimate::Load& load) {
        return load.thrift >= Thrift::fewer_in_flight || load.streams_frozen;
      }))
    time();
  time_step(slices);
  for (size_t index = 0; index < slices.size(); ++index) {
    for (const Share& share : timings_[index].shares)
      result_.lacking += static_cast<int>(
          devices_[share.device].lacking.between(begin_of(slices, index), slices[index].end));
  }
  return result_;
}

}  // namespace baton
