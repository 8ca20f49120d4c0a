#include "baton/engine/backends/cpu/head_pass.h"

#include "baton/engine/backends/cpu/weight_reader.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/graph/precision.h"

namespace baton::cpu {
namespace {

constexpr int64_t kChunkClasses = 1024;
/// A product's kernel has fixed shapes, so there is one for each of this many numbers of rows.
constexpr int64_t kMostRowCounts = 32;

}  // namespace

struct HeadPass::Room {
  Room(const HeadPass& head, std::byte* scratch) : start(scratch) {
    const int64_t count = head.most_rows();
    const int64_t sums = head.then_ == Then::times_weights ? count * head.width_ : 0;
    places = take<int64_t>(count);
    states = take<std::byte>(count * static_cast<int64_t>(head.state_bytes_));
    factors = take<float>(count);
    hidden = take<float>(count * head.width_);
    logits = take<float>(count * kChunkClasses);
    weights = take<float>(head.is_integer_ ? 0 : kChunkClasses * head.width_);
    part = take<float>(sums);
    totals = take<float>(sums);
  }

  template <typename T>
  T* take(int64_t count) {
    const size_t offset = std::exchange(used, used + aligned(count * sizeof(T)));
    return start == nullptr ? nullptr : reinterpret_cast<T*>(start + offset);
  }

  std::byte* start;
  size_t used = 0;
  int64_t* places;
  std::byte* states;
  float *factors, *hidden, *logits, *weights, *part, *totals;
};

HeadPass::HeadPass(const KernelRequest& request, Machine machine, Then then, size_t state_bytes)
    : then_(then),
      machine_(machine),
      rows_(request.inputs[0].shape[0]),
      width_(request.inputs[0].shape[1]),
      weight_rows_(request.inputs[1].shape[0]),
      classes_(request.attributes.integer("classes", weight_rows_)),
      ignored_(request.attributes.integer("ignore")),
      row_step_(round_up(ceil_div(rows_, kMostRowCounts), 8)),
      state_bytes_(state_bytes),
      is_integer_(request.attributes.flag(kInteger)) {
  BATON_CHECK(classes_ > 0 && classes_ <= weight_rows_);
  for (int64_t rows = row_step_; rows <= most_rows(); rows += row_step_) {
    for (const int64_t chunk : {std::min(kChunkClasses, classes_), ((classes_ - 1) % kChunkClasses) + 1})
      products_.push_back(prepare_products(request.attributes, rows, chunk));
  }
}

size_t HeadPass::scratch_bytes() const { return Room(*this, nullptr).used + product_scratch_bytes_; }

HeadPass::Products HeadPass::prepare_products(Attributes attributes, int64_t rows, int64_t chunk) {
  const auto prepare = [&](const Shape& a, bool transpose_a, const Shape& b, bool transpose_b,
                           const Shape& out) {
    attributes.set("transpose_a", int64_t{transpose_a});
    attributes.set("transpose_b", int64_t{transpose_b});
    Kernel kernel = machine_.backend->prepare(
        {"MatMul", attributes, {{DType::f32, a}, {DType::f32, b}}, {{DType::f32, out}}});
    product_scratch_bytes_ = std::max(product_scratch_bytes_, kernel.scratch_bytes);
    return kernel;
  };
  const Shape hidden = {rows, width_};
  const Shape weights = {chunk, width_};
  const Shape logits = {rows, chunk};
  Products products{.logits = prepare(hidden, false, weights, true, logits)};
  if (then_ == Then::times_weights) products.second = prepare(logits, false, weights, false, hidden);
  if (then_ == Then::times_hidden) products.second = prepare(logits, true, hidden, false, weights);
  return products;
}

HeadPass::Rows HeadPass::gather(const KernelCall& call) const {
  const Room room(*this, call.scratch);
  int64_t kept = 0;
  for (int64_t place = 0; place < rows_; ++place) {
    const int64_t label = call.in<int64_t>(2)[place];
    if (label == ignored_) continue;
    if (label < 0 || label >= classes_)
      throw error(Code::data, "label {} is outside the {} classes", label, classes_);
    room.places[kept] = place;
    std::copy_n(call.in(0) + (place * width_), width_, room.hidden + (kept++ * width_));
  }
  // The rows that fill the product up have logits of 0, which add nothing to the second product.
  std::fill(room.hidden + (kept * width_), room.hidden + (round_up(kept, row_step_) * width_), 0.0F);
  if (then_ == Then::times_weights) std::fill_n(room.totals, kept * width_, 0.0F);
  return {.count = kept, .places = room.places, .totals = room.totals, .states = room.states};
}

void HeadPass::pass_over_classes(const KernelCall& call, const Rows& rows, const Visit& visit) const {
  const Range all{0, classes_};
  if (then_ == Then::times_hidden)
    std::fill(call.out() + (rows.count == 0 ? 0 : classes_ * width_), call.out() + (weight_rows_ * width_),
              0.0F);
  for (int64_t index = 0; rows.count > 0 && index < all.parts(kChunkClasses); ++index) {
    const bool is_last = index + 1 == all.parts(kChunkClasses);
    take_chunk(call, rows.count, all.part(index, kChunkClasses),
               products_[(2 * (ceil_div(rows.count, row_step_) - 1)) + (is_last ? 1 : 0)], visit);
    if (call.still_working != nullptr) (*call.still_working)();
  }
}

void HeadPass::take_chunk(const KernelCall& call, int64_t kept, Range chunk, const Products& products,
                          const Visit& visit) const {
  const Room room(*this, call.scratch);
  const float* weights = nullptr;
  StreamedWeights streamed;
  if (call.streamed.tensor == nullptr) {
    weights = call.in(1) + (chunk.first * width_);
  } else if (is_integer_) {
    streamed = {call.streamed.tensor, chunk.first * width_};
  } else {
    for_ranges(*machine_.pool, chunk.size * width_, 1, [&](int64_t begin, int64_t end) {
      read_widened(*machine_.narrow, {call, 1}, (chunk.first * width_) + begin, end - begin,
                   room.weights + begin);
    });
    weights = room.weights;
  }
  const auto multiply = [&](const Kernel& kernel, const float* a, const float* b, float* out) {
    const auto bytes = [](const float* data) {
      return reinterpret_cast<std::byte*>(const_cast<float*>(data));
    };
    kernel.run({.inputs = std::array{bytes(a), bytes(b)},
                .outputs = std::array{bytes(out)},
                .scratch = call.scratch + room.used,
                .moment = call.moment,
                .streamed = streamed});
  };
  multiply(products.logits, room.hidden, weights, room.logits);
  for_ranges(*machine_.pool, kept, chunk.size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      room.factors[row] = visit(row, chunk, room.logits + (row * chunk.size));
  });
  if (then_ == Then::times_hidden)
    multiply(products.second, room.logits, room.hidden, call.out() + (chunk.first * width_));
  if (then_ != Then::times_weights) return;
  multiply(products.second, room.logits, weights, room.part);
  for_ranges(*machine_.pool, kept, width_, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* total = room.totals + (row * width_);
      generate(total, width_, [=, part = room.part + (row * width_), factor = room.factors[row]](int64_t i) {
        return flushed((total[i] * factor) + part[i]);
      });
    }
  });
}

}  // namespace baton::cpu
