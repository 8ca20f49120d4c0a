// Kernels that take many tensors in one launch: copies, norms and updates.
#include "baton/engine/backends/gpu/plain/kernels.h"

namespace baton::gpu::BATON_TARGET {
namespace {

/// As much as a thread moves with one instruction.
struct alignas(16) Four {
  std::array<float, 4> values;
};

BATON_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(Four) == 0;
}

/// The elements of one part of a listed tensor.
struct Part {
  BATON_DEVICE Part(const ListedTensor& tensor, int64_t part)
      : first((part - tensor.first_part) * tensor.part_length),
        length(tensor.count - first < tensor.part_length ? tensor.count - first : tensor.part_length) {}

  int64_t first;
  int64_t length;
};

// The order of the sum does not depend on the alignment.
BATON_DEVICE float sum_of_squares(const float* x, int64_t count) {
  const auto squares = [](const Four& four) {
    const auto& [a, b, c, d] = four.values;
    return ((a * a) + (b * b)) + ((c * c) + (d * d));
  };
  if (is_aligned(x) && count % 4 == 0)
    return Team().sum(count / 4,
                      [&](int64_t i) { return squares(Four(reinterpret_cast<const Four*>(x)[i])); });
  return Team().sum(ceil_div(count, 4), [&](int64_t i) {
    Four four{};
    for (int k = 0; k < 4; ++k) four.values[k] = (4 * i) + k < count ? x[(4 * i) + k] : 0;
    return squares(four);
  });
}

template <typename Term>
BATON_DEVICE double sum_of_doubles(int64_t count, Term term) {
  return Team().fold(count, 0.0, term, [](double a, double b) { return a + b; });
}

template <typename Step>
BATON_DEVICE void step_four(const Step& step, const StepBuffers& all, int64_t first, int64_t count) {
  const bool is_whole = first + 4 <= count && is_aligned(all.weights) && is_aligned(all.gradient) &&
                        is_aligned(all.first_slot) && is_aligned(all.second_slot);
  if (!is_whole) {
    for (int64_t i = first; i < first + 4 && i < count; ++i) step(all, i);
    return;
  }
  const auto read = [&](const float* x) {
    return x == nullptr ? Four{} : *reinterpret_cast<const Four*>(x + first);
  };
  const auto write = [&](float* x, const Four& four) {
    if (x != nullptr) *reinterpret_cast<Four*>(x + first) = four;
  };
  Four weights = read(all.weights);
  const Four gradient = read(all.gradient);
  Four first_slot = read(all.first_slot);
  Four second_slot = read(all.second_slot);
  const StepBuffers own{weights.values.data(), gradient.values.data(), first_slot.values.data(),
                        second_slot.values.data()};
  for (int k = 0; k < 4; ++k) step(own, k);
  write(all.weights, weights);
  write(all.first_slot, first_slot);
  write(all.second_slot, second_slot);
}

struct Copying {
  BATON_DEVICE void operator()(const StepBuffers& at, int64_t i) const { at.weights[i] = at.gradient[i]; }
};

}  // namespace

Work copy_together(Device& device, std::span<const Transfer> transfers) {
  BATON_CHECK(transfers.size() <= kMostJoinedTransfers);
  std::array<Transfer, kMostJoinedTransfers> all{};
  // Where the threads of each transfer end.
  std::array<int, kMostJoinedTransfers> ends{};
  int threads = 0;
  for (size_t index = 0; index < transfers.size(); ++index) {
    all[index] = {at<std::byte>(transfers[index].to), at<std::byte>(transfers[index].from),
                  transfers[index].bytes};
    ends[index] = threads +=
        static_cast<int>(ceil_div(static_cast<int64_t>(transfers[index].bytes), sizeof(Four)));
  }
  return work_of<1>(device, threads, [=] BATON_DEVICE(int64_t thread) {
    int index = 0;
    while (thread >= ends[index]) ++index;
    const Transfer transfer = all[index];
    const size_t first = (thread - (index == 0 ? 0 : ends[index - 1])) * sizeof(Four);
    if (first + sizeof(Four) <= transfer.bytes && is_aligned(transfer.to) && is_aligned(transfer.from)) {
      *reinterpret_cast<Four*>(transfer.to + first) = *reinterpret_cast<const Four*>(transfer.from + first);
      return;
    }
    // All reads go first, since each may have to cross the bus.
    std::array<std::byte, sizeof(Four)> bytes{};
    for (size_t k = 0; k < sizeof(Four); ++k)
      bytes[k] = first + k < transfer.bytes ? transfer.from[first + k] : std::byte{};
    for (size_t k = 0; k < sizeof(Four); ++k) {
      if (first + k < transfer.bytes) transfer.to[first + k] = bytes[k];
    }
  });
}

StepBuffers reached(StepBuffers buffers) {
  const auto floats = [](const float* address) { return address == nullptr ? nullptr : at(address); };
  return {floats(buffers.weights), floats(buffers.gradient), floats(buffers.first_slot),
          floats(buffers.second_slot)};
}

// Whichever team ends last adds up what the others have left, in a fixed order.
void take_norms(Queue& queue, TensorList list, NormBuffers buffers) {
  const auto* tensors = at<const ListedTensor>(list.tensors);
  const auto* owners = at<const int>(list.owners);
  auto* partial_sums = at<volatile float>(buffers.partial_sums);
  auto* tickets = at<unsigned>(buffers.tickets);
  auto* norms = at<volatile double>(buffers.squared_norms);
  auto* scales = at<float>(buffers.scales);
  for_teams(queue, list.parts, [=] BATON_DEVICE(int64_t index) {
    const int owner = owners[index];
    const ListedTensor& tensor = tensors[owner];
    const Part part(tensor, index);
    const float sum = sum_of_squares(tensor.buffers.gradient + part.first, part.length);
    Team().once([&] { partial_sums[index] = sum; });
    if (!Team().is_last(tickets + owner, tensor.parts)) return;
    const double norm =
        sum_of_doubles(tensor.parts, [&](int64_t i) { return double{partial_sums[tensor.first_part + i]}; });
    Team().once([&] { norms[owner] = norm; });
    if (buffers.groups == 0 || !Team().is_last(tickets + list.count, list.count)) return;
    const bool is_finite =
        std::isfinite(sum_of_doubles(list.count, [&](int64_t i) -> double { return norms[i]; }));
    for (int group = 0; group < buffers.groups; ++group) {
      const double squares = sum_of_doubles(
          list.count, [&](int64_t i) -> double { return tensors[i].group == group ? +norms[i] : 0.0; });
      Team().once(
          [&] { scales[group] = is_finite ? clipping_factor(std::sqrt(squares), buffers.clip_norm) : NAN; });
    }
  });
}

void take_steps(Queue& queue, TensorList list, const std::byte* steps, const std::byte* scales) {
  constexpr int64_t kThreadsInPart = kUpdatePartLength / 4;
  const auto* tensors = at<const ListedTensor>(list.tensors);
  const auto* owners = at<const int>(list.owners);
  const auto* rules = at<const AnyStep>(steps);
  const float* factors = scales == nullptr ? nullptr : at<const float>(scales);
  for_each(queue, list.parts * kThreadsInPart, [=] BATON_DEVICE(int64_t thread) {
    const ListedTensor tensor = tensors[owners[thread / kThreadsInPart]];
    const int64_t first = 4 * (thread - (tensor.first_part * kThreadsInPart));
    if (first >= tensor.count || (factors != nullptr && std::isnan(factors[0]))) return;
    if (tensor.step == kNoStep) return step_four(Copying{}, tensor.buffers, first, tensor.count);
    const AnyStep& rule = rules[tensor.step];
    const float scale = factors == nullptr ? rule.momentum.plain.scale : factors[tensor.group];
    if (rule.kind == AnyStep::Kind::adam) {
      AdamStep step = rule.adam;
      step.plain.scale = scale;
      return step_four(step, tensor.buffers, first, tensor.count);
    }
    MomentumStep step = rule.momentum;
    step.plain.scale = scale;
    if (rule.kind == AnyStep::Kind::momentum) return step_four(step, tensor.buffers, first, tensor.count);
    step_four(step.plain, tensor.buffers, first, tensor.count);
  });
}

}  // namespace baton::gpu::BATON_TARGET
