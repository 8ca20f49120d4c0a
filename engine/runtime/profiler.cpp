#include "baton/engine/runtime/profiler.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include "baton/engine/base/overloaded.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/loop_kernel.h"

namespace baton {
namespace {

/// More than the caches that a core has to itself.
constexpr size_t kColdBytes = 2 << 20;

void touch(const std::byte* memory, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kAlignment)
    static_cast<void>(*static_cast<const volatile std::byte*>(memory + at));
}

/// `prepare` is not timed.
template <typename Prepare, typename Action>
Timing repeat(double budget_ms, const Prepare& prepare, const Action& action) {
  constexpr double kLongMs = 30;
  // The first run may compile code and warms the caches. It counts only if it is so long that this hardly
  // matters.
  constexpr double kVeryLongMs = 1000;
  const double first_ms = monotonic_ms();
  const double first_own_ms = thread_cpu_ms();
  action();
  if (const double took_ms = monotonic_ms() - first_ms; took_ms > kVeryLongMs)
    return {took_ms / 1000, took_ms / 1000, (thread_cpu_ms() - first_own_ms) / 1000};
  Timing timing{INFINITY, 0};
  int runs = 0;
  for (const double start_ms = monotonic_ms();
       (runs < 2 && timing.mean_s * 1000 < kLongMs) || monotonic_ms() - start_ms < budget_ms; ++runs) {
    prepare();
    const double own_ms = thread_cpu_ms();
    const double before_ms = monotonic_ms();
    action();
    const double seconds = (monotonic_ms() - before_ms) / 1000;
    timing = {std::min(timing.least_s, seconds), timing.mean_s + seconds,
              timing.own_s + ((thread_cpu_ms() - own_ms) / 1000)};
  }
  timing.mean_s /= runs;
  timing.own_s /= runs;
  return timing;
}

/// Zero is a valid index and label anywhere. Floats vary, so that no branch always goes one way.
void fill(std::byte* memory, const TensorType& type, Memory* place) {
  if (place != nullptr) {
    const Tensor made(type);
    fill(made.data(), type, nullptr);
    return place->copy_in(memory, made.bytes());
  }
  if (type.dtype != DType::f32) return static_cast<void>(std::fill_n(memory, type.bytes(), std::byte{}));
  auto* values = reinterpret_cast<float*>(memory);
  const auto count = static_cast<std::uint32_t>(type.elements());
  for (std::uint32_t i = 0; i < count; ++i)
    values[i] = 0.5F + (static_cast<float>((i * 2654435761U) >> 16U) * 0x1p-16F);
}

}  // namespace

std::string kernel_signature(const Graph& graph, const Node& node) {
  std::string text(node.primitive->name);
  for (const TensorId id : node.inputs) text += " " + to_string(graph.type(id));
  for (const auto& [name, value] : node.attributes.all()) {
    // The name of a random stream makes no difference.
    if (name == "name") continue;
    text += " " + name + "=";
    std::visit(Overloaded{[&](const Tensor& tensor) { text += to_string(tensor.type()); },
                          [&](const auto& plain) { text += fmt::format("{}", plain); }},
               value);
  }
  return text;
}

std::optional<Timing> Profiler::time(const Graph& graph, const Node& node, double budget_ms) {
  std::vector<TensorType> types = graph.types(node.inputs);
  std::ranges::copy(graph.types(node.outputs), std::back_inserter(types));
  const size_t alignment = backend_.arena_rules().alignment;
  size_t bytes = 0;
  for (const TensorType& type : types) bytes += aligned(type.bytes(), alignment);
  if (bytes > most_bytes_ || !backend_.supports(node.primitive->name)) return std::nullopt;
  const KernelRequest request = request_of(graph, node);
  // A GPU's plain kernel says nothing of how fast it does a product. For the rest, that is near enough to
  // save compiling a kernel that fusion would never use.
  const bool is_here = backend_.memory() == nullptr;
  const bool is_lowered = !is_here && node.primitive->cost != nullptr;
  const Kernel kernel = is_lowered ? prepare_lowered(backend_, request) : backend_.prepare(request);
  if (bytes + kernel.scratch_bytes > most_bytes_) return std::nullopt;
  arena_.reserve(bytes + aligned(kernel.scratch_bytes) + kColdBytes, backend_.memory());
  std::vector<std::byte*> places;
  std::byte* next = arena_.data();
  for (const TensorType& type : types) {
    fill(places.emplace_back(next), type, backend_.memory());
    next += aligned(type.bytes(), alignment);
  }
  const Moment moment{.micro_batch = {.lane = 0, .index_in_lane = 1, .samples = 1}};
  const std::span<std::byte* const> all(places);
  // In a real step, only what the kernel before has written is still in the cache.
  std::byte* other = next + aligned(kernel.scratch_bytes);
  if (is_here) std::fill_n(other, kColdBytes, std::byte{1});
  const auto cool = [&] {
    if (!is_here) return;
    touch(other, kColdBytes);
    touch(places[0], types[0].bytes());
  };
  // In training, a GPU replays many kernels for one launch and one wait.
  const int calls = is_here ? 1 : 8;
  Recording recording;
  const auto run = [&] {
    backend_.run(moment, recording, [&] {
      for (int call = 0; call < calls; ++call)
        kernel.run({.inputs = all.first(node.inputs.size()),
                    .outputs = all.last(node.outputs.size()),
                    .scratch = next,
                    .moment = moment,
                    .still_working = &still_working_});
    });
    backend_.wait();
  };
  // It records the second run, and makes a graph of the third.
  if (!is_here) {
    run();
    run();
  }
  const Timing timing = repeat(budget_ms, cool, run);
  return Timing{timing.least_s / calls, timing.mean_s / calls, timing.own_s / calls};
}

double Profiler::time_update_s(const Optimizer& optimizer) {
  constexpr int64_t kValues = 1 << 17;
  arena_.reserve(4 * kValues * sizeof(float), backend_.memory());
  fill(arena_.data(), {DType::f32, {4 * kValues}}, backend_.memory());
  const auto part = [&](int64_t index) {
    return std::span(reinterpret_cast<float*>(arena_.data()) + (index * kValues), kValues);
  };
  return repeat(
             0, [] {},
             [&] {
               const ParameterUpdate update{{optimizer, 0, 1, 2}, {part(0), part(1), {part(2), part(3)}}};
               backend_.update({&update, 1});
               backend_.digests({Tensor::wrap({DType::f32, {kValues}}, part(1).data(), backend_.memory())});
             })
             .least_s /
         kValues;
}

}  // namespace baton
