#include "baton/orchestrator/aggregation/blocks.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/reference.h"

namespace baton {
namespace {

constexpr int64_t kBlockElements = 1 << 14;

/// A block of a tensor in memory is that tensor's own. For a reference it is `buffer`, which is not yet
/// filled.
template <typename T>
std::span<T> place_of(const Tensor& tensor, const Blocks& blocks, std::vector<T>& buffer) {
  if (tensor.defined() && tensor.memory() == nullptr)
    return {reinterpret_cast<T*>(tensor.data()) + blocks.first, blocks.size};
  buffer.resize(blocks.size);
  return buffer;
}

template <typename T>
std::span<T> read_block(const Tensor& tensor, const Blocks& blocks, std::vector<T>& buffer) {
  const std::span<T> block = place_of(tensor, blocks, buffer);
  if (tensor.memory() != nullptr) tensor.read(blocks.first * sizeof(T), std::as_writable_bytes(block));
  return block;
}

template <typename T>
void write_block(const Tensor& tensor, const Blocks& blocks, std::span<T> block) {
  if (tensor.memory() != nullptr) tensor.write(blocks.first * sizeof(T), std::as_bytes(block));
}

}  // namespace

std::vector<Tensor> compute_in_blocks(const TensorType& type, const std::vector<Tensor>& inputs,
                                      size_t outputs, const Spool& spool,
                                      const std::function<void(const Blocks&)>& fill) {
  BATON_CHECK(type.dtype == DType::f32);
  for (const Tensor& input : inputs) BATON_CHECK(!input.defined() || input.type() == type);
  std::vector<Tensor> results;
  while (results.size() < outputs) results.push_back(spool.allocate(type));
  std::vector<std::vector<float>> buffers(inputs.size() + outputs);
  for (int64_t first = 0; first < type.elements(); first += kBlockElements) {
    Blocks blocks{.first = first,
                  .size = static_cast<size_t>(std::min(kBlockElements, type.elements() - first))};
    auto buffer = buffers.begin();
    for (const Tensor& input : inputs) blocks.in.emplace_back(read_block(input, blocks, *buffer++));
    for (const Tensor& result : results) blocks.out.push_back(place_of(result, blocks, *buffer++));
    fill(blocks);
    for (size_t index = 0; index < outputs; ++index) write_block(results[index], blocks, blocks.out[index]);
  }
  return results;
}

bool is_finite(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return true;
  int faults = 0;
  compute_in_blocks(tensor.type(), {tensor}, 0, {}, [&](const Blocks& blocks) {
    int own = 0;
    for (const float value : blocks.in[0]) own |= std::isfinite(value) ? 0 : 1;
    faults |= own;
  });
  return faults == 0;
}

Tensor state_or_none(const TensorMap& state, const std::string& name, const TensorType& type) {
  const auto found = state.find(name);
  if (found == state.end()) return {};
  if (found->second.type() == type) return found->second;
  throw error(Code::data, "the server's '{}' in the checkpoint is {}, but must be {}", name,
              to_string(found->second.type()), to_string(type));
}

RunningSum::RunningSum(const TensorType& type, const Spool& spool)
    : type_(type), sums_(spool.allocate({DType::u8, {type.elements() * int64_t{sizeof(double)}}})) {}

void RunningSum::add(const Tensor& tensor, double factor) {
  std::vector<double> buffer;
  compute_in_blocks(type_, {tensor}, 0, {}, [&](const Blocks& blocks) {
    const std::span<double> sums =
        is_empty_ ? place_of(sums_, blocks, buffer) : read_block(sums_, blocks, buffer);
    if (is_empty_) std::ranges::fill(sums, 0);
    const std::span<const float> values = blocks.in[0];
    for (size_t i = 0; i < values.size(); ++i) sums[i] += factor * values[i];
    write_block(sums_, blocks, sums);
  });
  is_empty_ = false;
}

Tensor RunningSum::divided_by(double divisor, const Spool& spool) const {
  BATON_CHECK(!is_empty_);
  std::vector<double> buffer;
  return compute_in_blocks(type_, {}, 1, spool, [&](const Blocks& blocks) {
    std::ranges::transform(read_block(sums_, blocks, buffer), blocks.out[0].begin(),
                           [&](double sum) { return static_cast<float>(sum / divisor); });
  })[0];
}

}  // namespace baton
