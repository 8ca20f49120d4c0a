#include "baton/engine/backends/gpu/simulator/simulator.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <fstream>
#include "baton/engine/backends/gpu/simulator/host_compiler.h"
#include "baton/engine/backends/gpu/simulator/libraries.h"
#include "baton/engine/base/checksum.h"

namespace baton::gpu {
namespace {

std::byte* flipped(const std::byte* address) {
  return std::bit_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) ^ kDeviceBit);
}

/// An agent makes a back end for each plan, but they stand for one GPU.
std::atomic<int64_t> pieces_of_process = 0;

/// These bytes make NaN.
constexpr std::byte kRubbish{0xff};

std::shared_ptr<std::byte> host_block(size_t bytes) {
  auto* memory =
      static_cast<std::byte*>(std::aligned_alloc(kDeviceAlignment, aligned(bytes, kDeviceAlignment)));
  BATON_CHECK(memory != nullptr);
  return {memory, [](std::byte* block) { std::free(block); }};
}

/// The latest node that may start always goes next, which is as far from the written order as it gets.
std::vector<size_t> unusual_order(std::span<const GraphNode> nodes) {
  std::array<std::deque<size_t>, kStreams> streams;
  for (size_t index = 0; index < nodes.size(); ++index) streams.at(nodes[index].stream).push_back(index);
  std::vector<bool> is_done(nodes.size());
  std::vector<size_t> order;
  while (order.size() < nodes.size()) {
    std::deque<size_t>* next = nullptr;
    for (std::deque<size_t>& stream : streams) {
      const bool may_start =
          !stream.empty() &&
          std::ranges::all_of(nodes[stream.front()].waits_for, [&](size_t node) { return is_done[node]; });
      if (may_start && (next == nullptr || stream.front() > next->front())) next = &stream;
    }
    BATON_CHECK(next != nullptr);
    is_done[order.emplace_back(next->front())] = true;
    next->pop_front();
  }
  return order;
}

}  // namespace

Simulator::Simulator(Options options)
    : options_(std::move(options)),
      features_{.name = "a simulated GPU",
                .compiles = !options_.compiler.empty(),
                .has_tensor_cores = true,
                .has_fast_tf32 = true,
                .allows_tf32 = options_.allows_tf32,
                .most_shared_bytes = 99 << 10,
                .most_logits = options_.most_logits} {}

std::byte* Simulator::reach(const std::byte* address) {
  BATON_CHECK((reinterpret_cast<std::uintptr_t>(address) & kDeviceBit) != 0);
  return flipped(address);
}

void Simulator::accept(Work work) {
  if (work && ++pieces_of_process > options_.lasts)
    throw error(Code::lost, "the GPU failed: it was simulated to");
  pending_.push_back(std::move(work));
}

void Simulator::enqueue(Work work) {
  if (captured_ != nullptr) return captured_->push_back(std::move(work));
  ++counts_.launches;
  accept(std::move(work));
}

void Simulator::mark() { enqueue({}); }

void Simulator::work_off(size_t pieces) {
  BATON_CHECK(captured_ == nullptr);
  ++counts_.waits;
  for (; pieces > 0; --pieces, pending_.pop_front()) {
    if (pending_.front()) pending_.front()();
  }
  if (options_.log_folder.empty()) return;
  std::ofstream(options_.log_folder + "/waits.txt", std::ios::app)
      << fmt::format("launches {} pieces {} graph_pieces {}\n", counts_.launches, pieces_of_process.load(),
                     counts_.graph_pieces);
}

void Simulator::wait() { work_off(pending_.size()); }

void Simulator::wait_for_mark() {
  work_off(pending_.rend() -
           std::find_if(pending_.rbegin(), pending_.rend(), [](const Work& work) { return !work; }));
}

std::shared_ptr<std::byte> Simulator::allocate(size_t bytes) {
  BATON_CHECK(captured_ == nullptr);
  if (static_cast<int64_t>(bytes) > free_bytes()) return nullptr;
  const std::shared_ptr<std::byte> block = host_block(bytes);
  std::fill_n(block.get(), bytes, kRubbish);
  used_bytes_ += static_cast<int64_t>(bytes);
  return {flipped(block.get()),
          [this, block, bytes](std::byte*) { used_bytes_ -= static_cast<int64_t>(bytes); }};
}

Pinned Simulator::pin(size_t bytes) {
  const std::shared_ptr<std::byte> block = host_block(bytes);
  return {block, flipped(block.get())};
}

void Simulator::copy(std::byte* to, const std::byte* from, size_t bytes) {
  enqueue([=] { std::memmove(reach(to), reach(from), bytes); });
}

// It may overtake all earlier work, or be as late as the next. Doing both shows a mistake about either.
void Simulator::copy_beside(std::byte* to, const std::byte* from, size_t bytes) {
  pending_.emplace_back([=] { std::memmove(reach(to), reach(from), bytes); })();
}

Work Simulator::capture(std::span<const GraphNode> nodes) {
  if (options_.refuses) throw error(Code::unsupported, "the simulated GPU captures no graph");
  std::vector<Work> pieces;
  captured_ = &pieces;
  for (const size_t index : unusual_order(nodes)) (*nodes[index].work)();
  captured_ = nullptr;
  return [this, pieces = std::move(pieces)] {
    ++counts_.launches;
    counts_.graph_pieces = std::ranges::count_if(pieces, [](const Work& work) { return work != nullptr; });
    for (const Work& work : pieces) accept(work);
  };
}

LibraryPlan Simulator::planned(std::function<void(const std::array<std::byte*, 4>&)> compute) {
  constexpr size_t kWorkspaceBytes = 1000;
  const auto start = [this, compute = std::move(compute)](std::array<std::byte*, 4> tensors,
                                                          std::byte* workspace) {
    BATON_CHECK(reinterpret_cast<std::uintptr_t>(workspace) % kDeviceAlignment == 0);
    for (std::byte*& tensor : tensors) tensor = tensor == nullptr ? nullptr : reach(tensor);
    enqueue([=] {
      std::fill_n(reach(workspace), kWorkspaceBytes, kRubbish);
      compute(tensors);
    });
  };
  return {.name = "simulated", .workspace_bytes = kWorkspaceBytes, .start = start};
}

std::optional<LibraryPlan> Simulator::make_plan(const BlasCall& call) {
  if (options_.refuses) return std::nullopt;
  return planned([call, factor = options_.multiplies_wrongly ? 1.01 : 1](const auto& tensors) {
    multiply_as_blas(call, tensors, factor);
  });
}

std::optional<LibraryPlan> Simulator::make_plan(const LibraryConvolution& convolution) {
  if (options_.refuses) return std::nullopt;
  return planned([convolution, factor = options_.convolves_wrongly ? 1.01 : 1](const auto& tensors) {
    convolve_as_cudnn(convolution, tensors, factor);
  });
}

std::vector<Program> Simulator::make_programs(const std::vector<Source>& sources,
                                              const std::function<void()>& still_working) {
  for (const Source& source : options_.log_folder.empty() ? std::span<const Source>() : sources)
    std::ofstream(
        fmt::format("{}/{}-{}.cu", options_.log_folder, source.name, Checksum().add(source.text).text()))
        << source.text;
  std::vector<Program> programs;
  for (const Program& program : compile_for_host(options_.compiler, sources, still_working)) {
    programs.emplace_back([this, program](int64_t blocks, std::span<const uint64_t> given) {
      enqueue([=, arguments = std::vector(given.begin(), given.end())] { program(blocks, arguments); });
    });
  }
  return programs;
}

}  // namespace baton::gpu
