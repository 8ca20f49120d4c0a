#include "baton/orchestrator/planner/estimator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/backend.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// Handing a task to the engine and taking its result.
constexpr double kTaskS = 50e-6;
/// For a byte that crosses a cut: the engine's copy at one end, and encryption and sockets at both.
constexpr double kCopyS = 0.1e-9;
constexpr double kTransportS = 3e-9;
/// For a byte of frozen weights that is read from the system's cache of files.
constexpr double kStreamS = 0.3e-9;
/// The forward pass's share of the work of a stage that also has a backward pass.
constexpr double kForwardShare = 1.0 / 3;

template <typename Value>
std::vector<double> running_sums(const Costs& costs, const Value& value_of) {
  std::vector<double> sums = {0};
  for (const Piece& piece : costs.pieces)
    sums.push_back(sums.back() + static_cast<double>(std::invoke(value_of, piece)));
  return sums;
}

double between(const std::vector<double>& sums, int begin, int end) { return sums[end] - sums[begin]; }
int begin_of(std::span<const Slice> slices, size_t index) { return index == 0 ? 0 : slices[index - 1].end; }

}  // namespace

bool runs_on_cpu(const std::string& backend) {
  return backend == "auto" || std::ranges::count(backend_names(), backend) > 0;
}

Estimator::Worker Estimator::make_worker(const Experiment& experiment, const Catalog& catalog,
                                         const Fleet& fleet, const Device& device) const {
  constexpr double kOrdinaryUpdateS = 0.5e-9;
  const auto found = fleet.profiles.find(device.name);
  const Profile& profile =
      found == fleet.profiles.end() ? Profile{.update_s = kOrdinaryUpdateS} : found->second;
  const std::vector<double> seconds = fleet.kernel_seconds(catalog, device.name);
  const auto total = [&](const std::vector<std::pair<int, double>>& kernels) {
    double sum = 0;
    for (const auto& [kernel, runs] : kernels) sum += seconds[kernel] * runs;
    return sum;
  };
  const auto lacks = [&](const Piece& piece) {
    return std::ranges::any_of(profile.lacks,
                               [&](const std::string& name) { return piece.primitives.contains(name); });
  };
  const auto lane_seconds = [&](const Piece& piece) { return total(piece.lane_kernels); };
  const auto once_seconds = [&](const Piece& piece) {
    return total(piece.once_kernels) + (piece.trained_values * profile.update_s);
  };
  return {.lane_s = running_sums(costs_, lane_seconds),
          .once_s = running_sums(costs_, once_seconds),
          .lacking = running_sums(costs_, lacks),
          .pace = fleet.pace(device),
          .room_bytes = INFINITY,
          .local_threads = device.is_local() ? static_cast<double>(experiment.local_threads(device)) : 0,
          .is_gpu = !runs_on_cpu(found == fleet.profiles.end() ? device.backend : profile.backend),
          .uplink = fleet.link(experiment, Party::orchestrator(), Party::device(device.name))};
}

Estimator::Estimator(const Experiment& experiment, const Costs& costs, const Catalog& catalog,
                     const Fleet& fleet, const std::vector<Offer>& offers, int micro_batches)
    : costs_(costs),
      micro_batches_(micro_batches),
      scale_(static_cast<double>(costs.micro_batches) / micro_batches),
      cores_(available_cores()),
      frozen_(running_sums(costs, &Piece::frozen_bytes)),
      updated_(running_sums(costs, &Piece::updated_bytes)),
      gradient_(running_sums(costs, &Piece::gradient_bytes)),
      optimizer_(running_sums(costs, &Piece::optimizer_bytes)),
      kept_(running_sums(costs, &Piece::kept_bytes)),
      fed_(running_sums(costs, &Piece::fed_bytes)),
      crossing_(running_sums(costs, &Piece::crossing_bytes)),
      backward_(running_sums(costs, &Piece::has_backward)),
      working_(1) {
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
      if (slowest && slowest->lane_s.back() * slowest->pace >= worker.lane_s.back() * worker.pace) continue;
      slowest = std::move(worker);
      names.resize(devices_.size());
      names.push_back(name);
    }
    Worker& worker = devices_.emplace_back(std::move(slowest).value_or(Worker{}));
    worker.is_group = is_group;
    if (offer.memory_bytes > 0) worker.room_bytes = static_cast<double>(offer.memory_bytes - kAgentBytes);
  }
  for (const std::string& a : names) {
    for (const std::string& b : names)
      links_.push_back(fleet.link(experiment, Party::device(a), Party::device(b)));
  }
  // A sparse table, so that most_working_bytes() finds the maximum of any range in constant time.
  for (const Piece& piece : costs.pieces) working_[0].push_back(piece.working_bytes);
  for (size_t width = 1; 2 * width <= costs.pieces.size(); width *= 2) {
    std::vector<double> wider = working_.back();
    for (size_t i = 0; i + width < wider.size(); ++i) wider[i] = std::max(wider[i], wider[i + width]);
    working_.push_back(std::move(wider));
  }
}

double Estimator::most_working_bytes(int begin, int end) const {
  const int level = std::bit_width(static_cast<unsigned>(end - begin)) - 1;
  return std::max(working_[level][begin], working_[level][end - (1 << level)]);
}

double Estimator::gradient_bytes(int begin, int end) const {
  if (!costs_.updates_per_layer) return between(gradient_, begin, end);
  const auto pieces = std::span(costs_.pieces).subspan(begin, end - begin);
  return std::ranges::max_element(pieces, {}, &Piece::gradient_bytes)->gradient_bytes;
}

// With n segments a stage keeps 1/n of its activations, and n boundaries for each micro-batch in flight.
int Estimator::recomputed_segments(int begin, int end, int in_flight) const {
  const double boundary = between(crossing_, begin, end) / (end - begin) / 2 / costs_.micro_batches;
  const double best = std::sqrt(between(kept_, begin, end) / std::max(1.0, boundary * in_flight));
  return static_cast<int>(std::clamp(std::round(best), 1.0, 64.0));
}

double Estimator::end_bytes(int begin, int end) const {
  return ((begin > 0 ? costs_.pieces[begin - 1].crossing_bytes : 0) + costs_.pieces[end - 1].crossing_bytes) /
         costs_.micro_batches;
}

double Estimator::stage_bytes(int begin, int end, const Estimate::Stage& stage, Thrift thrift,
                              double copies) const {
  const int in_flight = stage.in_flight(thrift);
  const double ends = end_bytes(begin, end);
  double kept = between(kept_, begin, end) * in_flight;
  if (thrift >= Thrift::recomputes) {
    const int segments = recomputed_segments(begin, end, in_flight);
    const double boundary = between(crossing_, begin, end) / (end - begin) / 2 / costs_.micro_batches;
    kept = std::min(kept, (between(kept_, begin, end) / segments) + (segments * in_flight * boundary));
  }
  const double updated = between(updated_, begin, end);
  const double optimizer = between(optimizer_, begin, end);
  // Weights and their gradients, activations, and what is on its way.
  const double each = updated + gradient_bytes(begin, end) +
                      (scale_ * (kept + most_working_bytes(begin, end) + (ends * (in_flight + 1)))) +
                      (4 * between(fed_, begin, end));
  return copies * ((each * stage.versions) + optimizer);
}

double Estimator::frozen_bytes(int begin, int end, bool streams) const {
  const auto pieces = std::span(costs_.pieces).subspan(begin, end - begin);
  if (streams)
    return std::ranges::max_element(pieces, {}, &Piece::largest_frozen_bytes)->largest_frozen_bytes;
  double bytes = between(frozen_, begin, end);
  for (const SharedWeight& weight : costs_.shared) {
    const auto reader = std::ranges::lower_bound(weight.readers, begin);
    if (reader != weight.readers.begin() && reader != weight.readers.end() && *reader < end)
      bytes += weight.bytes;
  }
  return bytes;
}

double Estimator::least_bytes(int begin, int end) const {
  return stage_bytes(begin, end, {}, Thrift::one_in_flight, 1) + frozen_bytes(begin, end, true) -
         (2 * scale_ * end_bytes(begin, end));
}

void Estimator::time_stages(std::span<const Slice> slices) {
  const double count = micro_batches_;
  const auto add_wire = [&](int from, int to, double seconds) {
    auto wire = std::ranges::find(wires_, std::pair{from, to}, &Wire::ends);
    if (wire == wires_.end()) wire = wires_.insert(wires_.end(), Wire{.ends = {from, to}});
    wire->seconds += seconds;
  };
  for (size_t index = 0; index < slices.size(); ++index) {
    const auto [device, end] = slices[index];
    const int begin = begin_of(slices, index);
    const Worker& worker = devices_[device];
    const Piece& last = costs_.pieces[end - 1];
    const double copied = (begin > 0 ? costs_.pieces[begin - 1].crossing_bytes : 0) + last.crossing_bytes;
    double work_s = between(worker.lane_s, begin, end) + (copied * kCopyS);
    if (result_.devices[device].thrift >= Thrift::recomputes) work_s *= 1 + kForwardShare;
    if (result_.devices[device].streams_frozen) {
      const double passes = between(backward_, begin, end) > 0 ? 2 : 1;
      work_s += passes * count * between(frozen_, begin, end) * kStreamS;
    }
    const double once_s = between(worker.once_s, begin, end);
    Timing& timing = timings_[index] = {((work_s * worker.pace) / count) + (2 * kTaskS)};
    result_.devices[device].busy_s += (work_s + once_s) * worker.pace * repeats_of(device);
    once_s_[device] += once_s * worker.pace * repeats_of(device);
    local_cpu_s_ += (work_s + once_s) * worker.local_threads * served_;
    add_wire(-1, device, between(fed_, begin, end) / worker.uplink.bytes_per_s);
    if (index + 1 == slices.size() || slices[index + 1].device == device) continue;
    const int next = slices[index + 1].device;
    const LinkSpeed& link = links_[(device * devices_.size()) + next];
    add_wire(device, next, last.forward_bytes / link.bytes_per_s);
    add_wire(next, device, last.backward_bytes / link.bytes_per_s);
    timing.hop_s =
        ((last.forward_bytes + last.backward_bytes) / link.bytes_per_s / count) + (2 * link.latency_s);
    const double local_ends =
        (worker.local_threads > 0 ? 0.5 : 0) + (devices_[next].local_threads > 0 ? 0.5 : 0);
    local_cpu_s_ += (last.forward_bytes + last.backward_bytes) * kTransportS * local_ends * served_;
  }
}

// A micro-batch goes down a chain of stages and back. A frozen stage works ahead, and so is in none, and
// two models run beside each other.
void Estimator::time_chains(std::span<const Slice> slices) {
  const auto is_chained = [&](size_t index) {
    return between(backward_, begin_of(slices, index), slices[index].end) > 0 &&
           !costs_.pieces[slices[index].end - 1].ends_part;
  };
  for (size_t index = 1; index < slices.size(); ++index) {
    const Timing& before = timings_[index - 1];
    if (is_chained(index - 1)) timings_[index].before_s = before.before_s + before.work_s + before.hop_s;
  }
  for (size_t index = slices.size() - 1; index-- > 0;) {
    const Timing& after = timings_[index + 1];
    if (is_chained(index)) timings_[index].after_s = timings_[index].hop_s + after.work_s + after.after_s;
  }
}

void Estimator::choose_in_flight(std::span<const Slice> slices) {
  double slowest_s = 1e-9;
  for (size_t index = 0; index < slices.size(); ++index)
    slowest_s = std::max(slowest_s, timings_[index].work_s);
  for (const Wire& wire : wires_) slowest_s = std::max(slowest_s, wire.seconds / micro_batches_);
  for (size_t index = 0; index < slices.size(); ++index) {
    const Timing& timing = timings_[index];
    const auto ahead = static_cast<int>(slices.size() - index);
    // One more than fills the round trip, for when a stage is a little late.
    const double filling =
        timing.after_s > 0 ? 1 + std::ceil((timing.work_s + timing.after_s) / slowest_s) : 1;
    const int wanted = std::max(ahead, static_cast<int>(std::min<double>(filling, micro_batches_)));
    result_.stages[index] = {.wanted = std::min(micro_batches_, wanted),
                             .lean = std::min(micro_batches_, ahead),
                             .versions = costs_.is_async ? ahead : 1};
  }
}

bool Estimator::count_bytes(std::span<const Slice> slices, int device) {
  Estimate::Load& load = result_.devices[device];
  const Worker& worker = devices_[device];
  load.bytes = 1;  // Above 0 marks the device as used.
  for (size_t index = 0; index < slices.size(); ++index) {
    if (slices[index].device != device) continue;
    const int begin = begin_of(slices, index);
    const int end = slices[index].end;
    // A GPU holds its gradients dense.
    if (worker.is_gpu) load.bytes += between(updated_, begin, end) - between(gradient_, begin, end);
    load.bytes += frozen_bytes(begin, end, load.streams_frozen) +
                  stage_bytes(begin, end, result_.stages[index], load.thrift, worker.is_group ? 1 : copies_);
  }
  return load.bytes <= worker.room_bytes;
}

void Estimator::fit_memory(std::span<const Slice> slices) {
  for (const Slice& slice : slices) {
    Estimate::Load& load = result_.devices[slice.device];
    // A device with several stages is fitted once, for all of them.
    if (load.bytes > 0) continue;
    const Worker& worker = devices_[slice.device];
    const auto fits_with = [&](Thrift thrift) {
      load.thrift = thrift;
      return count_bytes(slices, slice.device);
    };
    constexpr std::array kThrifts = {Thrift::none, Thrift::fewer_in_flight, Thrift::recomputes,
                                     Thrift::one_in_flight};
    // In the order of fit_device().
    for (const bool streams : {false, true}) {
      load.streams_frozen = streams;
      if (std::ranges::any_of(kThrifts, fits_with) || frozen_.back() == 0 || worker.is_gpu) break;
    }
    if (load.bytes > worker.room_bytes)
      result_.excess += (load.bytes - worker.room_bytes) / (worker.room_bytes + kAgentBytes);
  }
}

void Estimator::time_step(std::span<const Slice> slices) {
  const double count = micro_batches_;
  double path_s = 0;
  double end_s = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    path_s = std::max(path_s, timings_[index].work_s + timings_[index].after_s);
    // All wait for the last gradient norm, and then update.
    if (!costs_.is_async) end_s = std::max(end_s, once_s_[slices[index].device] + kTaskS);
  }
  double step_s = 0;
  const auto consider = [&](double seconds, int a, int b) {
    if (seconds <= step_s) return;
    step_s = seconds;
    result_.bottleneck = {a, b};
  };
  double longest_s = 0;
  for (size_t index = 0; index < slices.size(); ++index) {
    const int device = slices[index].device;
    const Timing& timing = timings_[index];
    const Estimate::Stage& stage = result_.stages[index];
    double own_s = 0;
    for (size_t other = 0; other < slices.size(); ++other) {
      if (slices[other].device == device) own_s += timings_[other].work_s;
    }
    const double load_s = own_s * count * repeats_of(device);
    const double in_flight = stage.in_flight(result_.devices[device].thrift);
    if (costs_.is_async) {
      consider(load_s + once_s_[device], device, device);
      longest_s =
          std::max(longest_s, ((timing.work_s * count) + timing.after_s + once_s_[device]) / stage.versions);
      continue;
    }
    // A stage waits for its first input, then for its first external error and its last, as far as other
    // micro-batches do not fill those gaps.
    const double ahead_s = (in_flight - 1) * timing.work_s;
    const double gaps_s = std::max(0.0, timing.after_s - (ahead_s * kForwardShare)) +
                          std::max(0.0, timing.after_s - (ahead_s * (1 - kForwardShare)));
    const double idle_s = timing.before_s + std::min(timing.after_s, gaps_s) - (own_s - timing.work_s);
    consider(load_s, device, device);
    longest_s = std::max({longest_s, load_s + std::max(0.0, idle_s),
                          timing.before_s + (count / in_flight * (timing.work_s + timing.after_s))});
  }
  for (const Wire& wire : wires_) {
    consider(wire.seconds, wire.ends.first, wire.ends.second);
    if (!costs_.is_async && wire.ends.first >= 0)
      longest_s = std::max(longest_s, (wire.seconds * (count - 1) / count) + path_s);
  }
  const double own_s = std::max(step_s, longest_s) + end_s;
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
    once_s_.assign(devices_.size(), 0);
    local_cpu_s_ = 0;
    for (Estimate::Load& load : result_.devices) load.busy_s = 0;
    time_stages(slices);
    time_chains(slices);
  };
  time();
  choose_in_flight(slices);
  fit_memory(slices);
  // Recomputing and streaming add work, so the stages are timed again.
  if (std::ranges::any_of(result_.devices, [](const Estimate::Load& load) {
        return load.thrift >= Thrift::recomputes || load.streams_frozen;
      }))
    time();
  time_step(slices);
  for (size_t index = 0; index < slices.size(); ++index)
    result_.lacking += static_cast<int>(
        between(devices_[slices[index].device].lacking, begin_of(slices, index), slices[index].end));
  return result_;
}

}  // namespace baton
