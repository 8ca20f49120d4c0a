#include "baton/orchestrator/run/target_cache.h"

#include "baton/engine/base/units.h"
#include "baton/engine/formats/spool.h"

namespace baton {
namespace {

Tensor room_for_targets(size_t bytes, bool spills, const std::filesystem::path& folder) {
  const TensorType type{DType::u8, {static_cast<int64_t>(bytes)}};
  if (!spills) return Tensor(type);
  const Spool disk(folder, 0);
  disk.limit_overflow(0);
  try {
    return disk.allocate(type);
  } catch (const Error& failure) {
    throw failure.within(fmt::format("cannot keep a cache of {}", format_bytes(static_cast<double>(bytes))))
        .hint("make room, and go on with --resume");
  }
}

}  // namespace

TargetCache::TargetCache(const RunSchedule& schedule, const Segment& filling, std::string arithmetic,
                         WrittenAnswers::Answers& answers, const std::filesystem::path& folder)
    : filling_(filling),
      layout_(filling.phase->objective),
      arithmetic_(std::move(arithmetic)),
      answers_(answers),
      kept_file_(kept_cache_file(schedule.experiment(), filling, arithmetic_)) {
  const bool spills = filling.phase->cache.spills;
  std::optional<KeptCache> kept =
      kept_file_.empty() ? std::nullopt : open_kept_cache(kept_file_, layout_.bytes);
  if (!kept) {
    bytes_ = room_for_targets(layout_.bytes, spills, folder);
    return;
  }
  bytes_ = spills ? kept->targets : kept->targets.moved_to(nullptr);
  answers_ = std::move(kept->answers);
  filled_ = filling.end;
  news_ = fmt::format("The teacher's outputs come from an earlier run: {}", kept_file_.string());
}

void TargetCache::go_on_with(const std::string& arithmetic) {
  if (arithmetic != arithmetic_) kept_file_.clear();
}

void TargetCache::add(int64_t block, const TensorValue& result) {
  if (block < filled_ || block >= filling_.end || !has(result.name)) return;
  const auto graph_of = [&](int64_t number) -> const Graph& {
    return filling_.graphs[RunSchedule::fill_item(filling_, number).work().graph];
  };
  const Graph& graph = graph_of(block);
  if (result.micro_batch < 0 || result.micro_batch >= graph.micro_batches()) return;
  const MicroBatch part = locate_micro_batch(graph.lanes, result.micro_batch);
  const auto is_this = [&](const Output& output) {
    return output.name == result.name && graph.tensors[output.tensor].lane == part.lane &&
           graph.type(output.tensor) == result.value.type();
  };
  if (std::ranges::none_of(graph.outputs, is_this)) return;
  const int64_t first = filling_.phase->training.batching.first_sample(block + 1) + part.first_sample;
  for (int64_t row = 0; row < part.samples; ++row) {
    const CacheLayout::Place place = layout_.place_of(layout_.columns.at(result.name), first + row);
    const std::span<const std::byte> bytes = result.value.rows(row, 1).bytes();
    BATON_CHECK(place.bytes <= bytes.size());
    bytes_.write(place.offset, bytes.first(place.bytes));
  }
  arrived_[block].emplace(result.micro_batch, result.name);
  // Blocks arrive in any order, and `filled_` passes one only when all its tensors are there.
  while (!is_full() && arrived_[filled_].size() == layout_.columns.size() * graph_of(filled_).micro_batches())
    arrived_.erase(filled_++);
  if (is_full() && !kept_file_.empty()) keep();
}

void TargetCache::keep() {
  try {
    write_kept_cache(kept_file_, {.targets = bytes_, .answers = answers_},
                     filling_.phase->cache.folder_bytes);
    news_ = fmt::format("The teacher's outputs, {}, are kept for other runs: {}",
                        format_bytes(static_cast<double>(layout_.bytes)), kept_file_.string());
  } catch (const Error& failure) {
    news_ = fmt::format("warning: the teacher's outputs are not kept for other runs: {}", failure.what());
  }
}

Tensor TargetCache::gather(const std::string& name, std::span<const int64_t> rows, const Shape& shape) const {
  const CacheLayout::Column& column = layout_.columns.at(name);
  const Tensor batch = Tensor::zeros({column.row.dtype, shape});
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    const CacheLayout::Place place = layout_.place_of(column, rows[index]);
    const std::span<std::byte> out = batch.rows(index, 1).bytes();
    BATON_CHECK(place.bytes <= out.size());
    bytes_.read(place.offset, out.first(place.bytes));
  }
  return batch;
}

}  // namespace baton
