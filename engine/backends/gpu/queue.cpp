#include "baton/engine/backends/gpu/queue.h"

#include <algorithm>
#include <utility>

namespace baton::gpu {
namespace {

constexpr size_t kStagingBytes = 32 << 20;

std::vector<Touch> touches_of(std::span<const Transfer> transfers) {
  std::vector<Touch> touches;
  for (const Transfer& transfer : transfers) {
    touches.push_back({transfer.to, transfer.bytes, true});
    touches.push_back({transfer.from, transfer.bytes, false});
  }
  return touches;
}

/// Up to this size a kernel copies sooner than the copy engine starts.
bool is_small(const Transfer& transfer) { return transfer.bytes <= (256 << 10); }

bool can_join(std::span<const Transfer> others, const Transfer& transfer) {
  return others.size() < kMostJoinedTransfers && is_small(others[0]) && is_small(transfer) &&
         !conflict(touches_of(others), touches_of({&transfer, 1}));
}

void raise(Fault& fault) {
  const Fault found = std::exchange(fault, {});
  if (found.kind == Fault::Kind::index)
    throw error(Code::data, "index {} is outside a table of {} entries", found.value, found.limit);
  if (found.kind == Fault::Kind::label)
    throw error(Code::data, "label {} is outside the {} classes", found.value, found.limit);
}

}  // namespace

Queue::Queue(std::shared_ptr<Device> device, CopyKernel copy_kernel)
    : device_(std::move(device)),
      copy_kernel_(copy_kernel),
      blocks_(*device_, [this] { drain(); }),
      fault_(device_->pin(sizeof(Fault))),
      staging_(device_->pin(kStagingBytes)) {
  std::construct_at(reinterpret_cast<Fault*>(fault_.host.get()));
}

void Queue::set_streams(int streams) {
  if (streams == streams_) return;
  drain();
  graphs_.clear();
  streams_ = streams;
}

void Queue::add(Work work) {
  if (recording_) return recording_->commands.push_back({std::move(work), touches_});
  start();
  work();
}

std::shared_ptr<const Sequence> Queue::record(const std::function<void()>& give) {
  BATON_CHECK(!recording_);
  recording_ = Sequence{.number = ++sequences_};
  try {
    give();
  } catch (...) {
    recording_.reset();
    throw;
  }
  return std::make_shared<const Sequence>(*std::exchange(recording_, std::nullopt));
}

void Queue::replay(std::shared_ptr<const Sequence> sequence) {
  BATON_CHECK(!recording_);
  waiting_.push_back({.sequence = std::move(sequence)});
}

std::shared_ptr<std::byte> Queue::allocate(size_t bytes) {
  std::shared_ptr<std::byte> block = blocks_.take(bytes);
  std::byte* start = block.get();
  return {start, [self = shared_from_this(), block = std::move(block), bytes](std::byte*) mutable {
            self->blocks_.give_back(std::move(block), bytes);
          }};
}

std::span<std::byte> Queue::stage(size_t bytes) {
  BATON_CHECK(!recording_);
  bytes = std::min(bytes, kStagingBytes);
  if (staged_bytes_ + bytes > kStagingBytes) await_copies();
  const std::span<std::byte> room(staging_.host.get() + staged_bytes_, bytes);
  staged_bytes_ += aligned(bytes, kDeviceAlignment);
  return room;
}

void Queue::copy_in(std::byte* to, std::span<const std::byte> from) {
  for (size_t done = 0; done < from.size();) {
    const std::span<std::byte> room = stage(from.size() - done);
    std::ranges::copy(from.subspan(done, room.size()), room.begin());
    copy_within(to + done, for_device(room.data()), room.size());
    done += room.size();
  }
}

void Queue::copy_within(std::byte* to, const std::byte* from, size_t bytes) {
  BATON_CHECK(!recording_);
  if (bytes > 0 && to != from) waiting_.push_back({.transfer = {to, from, bytes}});
}

void Queue::request(const Tensor& target, const std::byte* from) {
  const size_t bytes = target.type().bytes();
  for (size_t done = 0; done < bytes;) {
    const std::span<std::byte> room = stage(bytes - done);
    copy_within(for_device(room.data()), from + done, room.size());
    downloads_.push_back({target, done, room});
    done += room.size();
  }
}

void Queue::copy_out(std::span<std::byte> to, const std::byte* from) {
  request(Tensor::wrap({DType::u8, {std::ssize(to)}}, to.data()), from);
  await_copies();
}

Tensor Queue::fetch(const Tensor& tensor) {
  Tensor here(tensor.type());
  request(here, tensor.data());
  return here;
}

Command Queue::joined(std::span<const Transfer> transfers) const {
  if (is_small(transfers[0])) return {copy_kernel_(*device_, transfers), touches_of(transfers)};
  return {[device = device_.get(), one = transfers[0]] { device->copy(one.to, one.from, one.bytes); },
          touches_of(transfers)};
}

std::vector<const Command*> Queue::commands_of(const std::vector<Entry>& entries, std::deque<Command>& made) {
  std::vector<const Command*> commands;
  std::vector<Transfer> transfers;
  size_t behind_transfers = 0;
  const auto end_transfers = [&] {
    if (transfers.empty()) return;
    commands.push_back(&made.emplace_back(joined(transfers)));
    behind_transfers = commands.size();
    transfers.clear();
  };
  for (const Entry& entry : entries) {
    if (entry.sequence != nullptr) {
      end_transfers();
      for (const Command& command : entry.sequence->commands) commands.push_back(&command);
      continue;
    }
    if (!transfers.empty() && !can_join(transfers, entry.transfer)) end_transfers();
    transfers.push_back(entry.transfer);
  }
  end_transfers();
  // With the mark, the host can go on while the device does what follows it, such as an update.
  if (behind_transfers > 0 && entries.back().sequence != nullptr) {
    commands.insert(commands.begin() + static_cast<int64_t>(behind_transfers),
                    &made.emplace_back(Command{[device = device_.get()] { device->mark(); }}));
  }
  return commands;
}

const Work* Queue::graph_for(const std::vector<Entry>& entries) {
  constexpr size_t kMostGraphs = 256;
  const auto is_sequence = [](const Entry& entry) { return entry.sequence != nullptr; };
  if (streams_ == 0 || refusal_ || std::ranges::none_of(entries, is_sequence)) return nullptr;
  std::vector<uint64_t> key;
  for (const auto& [sequence, transfer] : entries) {
    key.insert(key.end(),
               {sequence == nullptr ? 0 : sequence->number, reinterpret_cast<uintptr_t>(transfer.to),
                reinterpret_cast<uintptr_t>(transfer.from), transfer.bytes});
  }
  if (graphs_.size() >= kMostGraphs && !graphs_.contains(key)) graphs_.clear();
  const auto [found, is_new] = graphs_.try_emplace(std::move(key));
  if (is_new) return nullptr;
  try {
    std::deque<Command> made;
    if (!found->second) found->second = device_->capture(spread(commands_of(entries, made), streams_));
  } catch (const Error& failure) {
    if (failure.code() == Code::lost) throw;
    refusal_ = failure.what();
    return nullptr;
  }
  return &found->second;
}

void Queue::start() {
  BATON_CHECK(!recording_);
  if (waiting_.empty()) return;
  const std::vector<Entry> entries = std::exchange(waiting_, {});
  if (std::ranges::any_of(entries, [](const Entry& entry) { return entry.sequence == nullptr; }))
    is_marked_ = entries.back().sequence != nullptr;
  if (const Work* graph = graph_for(entries)) return (*graph)();
  std::deque<Command> made;
  for (const Command* command : commands_of(entries, made)) command->work();
}

void Queue::await_copies() {
  // If the device fails, no download may stay behind: its target may be gone by the next wait.
  try {
    start();
    if (is_marked_) {
      device_->wait_for_mark();
    } else {
      device_->wait();
    }
  } catch (...) {
    downloads_.clear();
    throw;
  }
  collect();
}

void Queue::wait() {
  start();
  is_marked_ = false;
  await_copies();
}

void Queue::collect() {
  for (const Download& download : downloads_) download.target.write(download.offset, download.staged);
  downloads_.clear();
  staged_bytes_ = 0;
  is_marked_ = false;
  ++waits_;
  auto& fault = *reinterpret_cast<Fault*>(fault_.host.get());
  if (fault.kind == Fault::Kind::none) return;
  // Kernels behind the mark may still be writing it.
  device_->wait();
  raise(fault);
}

void Queue::drain() {
  try {
    start();
    device_->wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed says so at its next use.
  }
}

}  // namespace baton::gpu
