// The kernels of primitives/head.cpp. They gather the rows that have a label, and pass once over the classes
// in chunks, with a softmax that is rescaled whenever a row meets a higher logit.
#include <cmath>

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/weight_reader.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/graph/precision.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

class ChunkedHead {
 public:
  enum class Task : uint8_t { loss, scores, weight_gradient };

  ChunkedHead(const KernelRequest& request, Machine machine, Task task)
      : task_(task),
        machine_(machine),
        rows_(request.inputs[0].shape[0]),
        width_(request.inputs[0].shape[1]),
        classes_(request.inputs[1].shape[0]),
        ignored_(request.attributes.integer("ignore")),
        listed_(task == Task::scores ? std::clamp<int64_t>(request.attributes.integer("top"), 0, classes_) + 1
                                     : 0),
        row_step_(round_up(ceil_div(rows_, kMostRowCounts), 8)),
        is_integer_(request.attributes.flag(kInteger)) {
    for (int64_t rows = row_step_; rows <= most_rows(); rows += row_step_) {
      for (const int64_t chunk : {std::min(kChunk, classes_), ((classes_ - 1) % kChunk) + 1})
        products_.push_back(prepare_products(request.attributes, rows, chunk));
    }
  }

  size_t scratch_bytes() const { return Room(*this, nullptr).used + product_scratch_bytes_; }

  void run(const KernelCall& call) const {
    const Room room(*this, call.scratch);
    const int64_t kept = gather_rows(call, room);
    const Range all{0, classes_};
    if (task_ == Task::weight_gradient && kept == 0) std::fill_n(call.out(), classes_ * width_, 0.0F);
    for (int64_t index = 0; kept > 0 && index < all.parts(kChunk); ++index) {
      const bool is_last = index + 1 == all.parts(kChunk);
      take_chunk(call, room, kept, all.part(index, kChunk),
                 products_[(2 * (ceil_div(kept, row_step_) - 1)) + (is_last ? 1 : 0)]);
      if (call.still_working != nullptr) (*call.still_working)();
    }
    if (task_ != Task::weight_gradient) write_results(call, room, kept);
  }

 private:
  static constexpr int64_t kChunk = 1024;
  /// A product's kernel has fixed shapes, so there is one for each of this many numbers of rows.
  static constexpr int64_t kMostRowCounts = 32;

  /// One that has a label.
  struct Row {
    int64_t place = 0;
    int64_t label = 0;
    int64_t answer = 0;
    float highest = -INFINITY;
    float own_logit = 0;
    /// The sum of exp(logit - highest) over the classes other than its label.
    float others = 0;
    /// What the last chunk has multiplied the earlier sums by.
    float shrinking = 0;
  };

  struct Room {
    Room(const ChunkedHead& head, std::byte* scratch) : start(scratch) {
      const int64_t count = head.most_rows();
      const int64_t sums = head.task_ == Task::loss ? count * head.width_ : 0;
      rows = take<Row>(count);
      hidden = take<float>(count * head.width_);
      logits = take<float>(count * kChunk);
      weights = take<float>(head.is_integer_ ? 0 : kChunk * head.width_);
      part = take<float>(sums);
      total = take<float>(sums);
      highest = take<float>(count * head.listed_);
    }

    template <typename T>
    T* take(int64_t count) {
      const size_t offset = std::exchange(used, used + aligned(count * sizeof(T)));
      return start == nullptr ? nullptr : reinterpret_cast<T*>(start + offset);
    }

    std::byte* start;
    size_t used = 0;
    Row* rows;
    float *hidden, *logits, *weights, *part, *total;
    /// For each row: its highest logits, falling.
    float* highest;
  };

  struct Products {
    Kernel logits;
    /// The shares times the weights, or for the weights' gradient times the rows.
    Kernel second;
  };

  int64_t most_rows() const { return round_up(rows_, row_step_); }

  Products prepare_products(Attributes attributes, int64_t rows, int64_t chunk) {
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
    if (task_ == Task::loss) products.second = prepare(logits, false, weights, false, hidden);
    if (task_ == Task::weight_gradient) products.second = prepare(logits, true, hidden, false, weights);
    return products;
  }

  int64_t gather_rows(const KernelCall& call, const Room& room) const {
    int64_t kept = 0;
    for (int64_t place = 0; place < rows_; ++place) {
      const int64_t label = call.in<int64_t>(2)[place];
      if (label == ignored_) continue;
      if (label < 0 || label >= classes_)
        throw error(Code::data, "label {} is outside the {} classes", label, classes_);
      room.rows[kept] = {.place = place, .label = label};
      std::copy_n(call.in(0) + (place * width_), width_, room.hidden + (kept++ * width_));
    }
    // The rows that fill the product up have logits of 0, which add nothing to the second product.
    std::fill(room.hidden + (kept * width_), room.hidden + (round_up(kept, row_step_) * width_), 0.0F);
    std::fill_n(room.highest, kept * listed_, -INFINITY);
    if (task_ == Task::loss) std::fill_n(room.total, kept * width_, 0.0F);
    return kept;
  }

  void take_chunk(const KernelCall& call, const Room& room, int64_t kept, Range chunk,
                  const Products& products) const {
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
      for (int64_t row = begin; row < end; ++row) {
        float* logits = room.logits + (row * chunk.size);
        if (task_ == Task::weight_gradient) {
          to_gradients(call, room.rows[row], chunk, logits);
        } else {
          to_shares(room.rows[row], chunk, logits, room.highest + (row * listed_));
        }
      }
    });
    if (task_ == Task::weight_gradient)
      multiply(products.second, room.logits, room.hidden, call.out() + (chunk.first * width_));
    if (task_ != Task::loss) return;
    multiply(products.second, room.logits, weights, room.part);
    for_ranges(*machine_.pool, kept, width_, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* total = room.total + (row * width_);
        generate(total, width_,
                 [=, part = room.part + (row * width_), factor = room.rows[row].shrinking](int64_t i) {
                   return flushed((total[i] * factor) + part[i]);
                 });
      }
    });
  }

  // The label's own share is left out. Once it is near 1, the gradient is the little that the others have,
  // which the rounding of a product in bytes would drown.
  void to_shares(Row& row, Range chunk, float* logits, float* list) const {
    const float highest = fold_lanes(
        chunk.size, -INFINITY, [=](int64_t i) { return logits[i]; },
        [](float a, float b) { return b > a ? b : a; });
    if (listed_ > 0 && highest > list[listed_ - 1]) {
      if (highest > row.highest)
        row.answer = chunk.first + (std::find(logits, logits + chunk.size, highest) - logits);
      for (const float logit : std::span(logits, chunk.size)) {
        if (!(logit > list[listed_ - 1])) continue;
        float* place = std::upper_bound(list, list + listed_, logit, std::greater{});
        std::copy_backward(place, list + listed_ - 1, list + listed_);
        *place = logit;
      }
    }
    const float new_highest = std::max(row.highest, highest);
    row.shrinking = formula::share(row.highest - new_highest);
    row.highest = new_highest;
    const int64_t own = row.label - chunk.first;
    if (own >= 0 && own < chunk.size) row.own_logit = std::exchange(logits[own], -INFINITY);
    generate(logits, chunk.size, [=](int64_t i) { return formula::share(logits[i] - new_highest); });
    row.others = (row.others * row.shrinking) + sum_lanes(chunk.size, [=](int64_t i) { return logits[i]; });
  }

  static void to_gradients(const KernelCall& call, const Row& row, Range chunk, float* logits) {
    const float gradient = call.in(4)[row.place];
    generate(logits, chunk.size, [=, log_sum = call.in(3)[row.place]](int64_t i) {
      return formula::share(logits[i] - log_sum) * gradient;
    });
    if (const int64_t own = row.label - chunk.first; own >= 0 && own < chunk.size) logits[own] -= gradient;
  }

  void write_results(const KernelCall& call, const Room& room, int64_t kept) const {
    std::fill_n(call.out(0), rows_, 0.0F);
    std::fill_n(call.out(2), rows_, 0.0F);
    std::fill_n(call.outputs[1], task_ == Task::loss ? float_bytes(rows_ * width_) : rows_ * sizeof(int64_t),
                std::byte{});
    for (int64_t index = 0; index < kept; ++index) {
      const Row& row = room.rows[index];
      const float sum = row.others + formula::share(row.own_logit - row.highest);
      const float log_sum = formula::rounded<elementary::log>(sum);
      call.out(0)[row.place] = log_sum - (row.own_logit - row.highest);
      if (task_ == Task::scores) {
        call.out<int64_t>(1)[row.place] = row.answer;
        call.out(2)[row.place] = room.highest[((index + 1) * listed_) - 1] < row.own_logit ? 1 : 0;
        continue;
      }
      call.out(2)[row.place] = log_sum + row.highest;
      float* slope = call.out(1) + (row.place * width_);
      read_widened(*machine_.narrow, {call, 1}, row.label * width_, width_, slope);
      generate(slope, width_, [=, total = room.total + (index * width_), others = row.others](int64_t i) {
        return (total[i] - (others * slope[i])) / sum;
      });
    }
  }

  Task task_;
  Machine machine_;
  int64_t rows_, width_, classes_, ignored_;
  /// How many of a row's highest logits are kept.
  int64_t listed_;
  int64_t row_step_;
  bool is_integer_;
  /// By the number of rows, and for each a whole chunk's and the last one's.
  std::vector<Products> products_;
  size_t product_scratch_bytes_ = 0;
};

template <ChunkedHead::Task Task>
Kernel chunked_head(const KernelRequest& request, Machine machine) {
  const auto head = std::make_shared<ChunkedHead>(request, machine, Task);
  return {.run = [head](const KernelCall& call) { head->run(call); },
          .scratch_bytes = head->scratch_bytes(),
          .streamed_input = 1};
}

}  // namespace

KernelTable head_kernels() {
  return {{"HeadLoss", chunked_head<ChunkedHead::Task::loss>},
          {"HeadScores", chunked_head<ChunkedHead::Task::scores>},
          {"HeadWeightGrad", chunked_head<ChunkedHead::Task::weight_gradient>}};
}

}  // namespace baton::cpu
