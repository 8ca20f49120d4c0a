#include "baton/orchestrator/run/target_cache.h"

#include <fcntl.h>
#include <unistd.h>
#include <cstring>
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {

TargetCache::TargetCache(const Segment& filling, const std::filesystem::path& folder) : filling_(filling) {
  const Graph& graph = filling.graphs[0];
  size_t bytes = 0;
  for (const Output& output : graph.outputs) {
    TensorType row = graph.type(output.tensor);
    row.shape.at(0) = 1;
    if (columns_.try_emplace(output.name, Column{row, bytes}).second)
      bytes += row.bytes() * filling.phase->training.batching.samples;
  }
  if (!filling.phase->cache_spills) {
    memory_ = Tensor({DType::u8, {static_cast<int64_t>(bytes)}});
    return;
  }
  std::string name = folder / "cache-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  // A file without a name goes away with the process, however that ends.
  if (descriptor_ >= 0) unlink(name.c_str());
  const int failure = descriptor_ < 0 ? errno : posix_fallocate(descriptor_, 0, static_cast<off_t>(bytes));
  if (failure == 0) return;
  if (descriptor_ >= 0) close(descriptor_);
  throw error(Code::write, "cannot keep a cache of {} in {}: {}", format_bytes(static_cast<double>(bytes)),
              folder.string(), std::generic_category().message(failure))
      .hint("make room, and go on with --resume");
}

TargetCache::~TargetCache() {
  if (descriptor_ >= 0) close(descriptor_);
}

void TargetCache::add(int64_t block, const TensorValue& result) {
  if (block < filled_ || block >= filling_.end || !has(result.name)) return;
  const auto graph_of = [&](int64_t number) -> const Graph& {
    return filling_.graphs[RunSchedule::fill_item(filling_, number).work().graph];
  };
  const Graph& graph = graph_of(block);
  if (result.micro_batch < 0 || result.micro_batch >= graph.micro_batches()) return;
  const MicroBatch part = locate_micro_batch(graph.lanes, result.micro_batch);
  const Column& column = columns_.at(result.name);
  const auto bytes = result.value.bytes();
  if (bytes.size() != column.row.bytes() * part.samples) return;
  const int64_t first = filling_.phase->training.batching.first_sample(block + 1) + part.first_sample;
  const size_t offset = column.offset + (first * column.row.bytes());
  if (memory_.defined()) {
    std::memcpy(memory_.data() + offset, bytes.data(), bytes.size());
  } else if (pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)) !=
             std::ssize(bytes)) {
    throw error(Code::write, "cannot write the cache: {}", errno_text());
  }
  arrived_[block].emplace(result.micro_batch, result.name);
  // Blocks arrive in any order, and `filled_` passes one only when all its tensors are there.
  while (!is_full()) {
    const size_t expected = columns_.size() * graph_of(filled_).micro_batches();
    if (arrived_[filled_].size() != expected) break;
    arrived_.erase(filled_);
    ++filled_;
  }
}

Tensor TargetCache::gather(const std::string& name, std::span<const int64_t> rows) const {
  const Column& column = columns_.at(name);
  TensorType type = column.row;
  type.shape[0] = std::ssize(rows);
  Tensor batch(type);
  const size_t bytes = column.row.bytes();
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t offset = column.offset + (rows[i] * bytes);
    if (memory_.defined()) {
      std::memcpy(batch.data() + (i * bytes), memory_.data() + offset, bytes);
    } else if (pread(descriptor_, batch.data() + (i * bytes), bytes, static_cast<off_t>(offset)) !=
               static_cast<ssize_t>(bytes)) {
      throw error(Code::write, "cannot read the cache back: {}", errno_text());
    }
  }
  return batch;
}

}  // namespace baton
