// Attention and its gradient. A thread takes one head, packs its keys and values, and goes through the
// queries in blocks. Only one block's scores exist at a time, in the thread's own cache.
#include <utility>

#include "baton/engine/backends/cpu/attention_scores.h"

namespace baton::cpu {
namespace {

/// A tensor of [batch, steps, heads, size].
struct Heads {
  explicit Heads(const Shape& shape) : steps(shape[1]), count(shape[2]), size(shape[3]) {}

  int64_t stride() const { return count * size; }
  int64_t offset(int64_t sample, int64_t head, int64_t step = 0) const {
    return (((sample * steps) + step) * stride()) + (head * size);
  }
  int64_t offset(const Queries& queries) const {
    return offset(queries.sample, queries.head, queries.rows.first);
  }

  /// From one head's rows side by side to their places.
  void scatter(const float* rows, float* head) const {
    constexpr int64_t kAheadSteps = 8;
    vectorized([=, *this] {
      for (int64_t step = 0; step < steps; ++step) {
        for (int64_t at = 0; at < size; at += 16)
          __builtin_prefetch(head + ((step + kAheadSteps) * stride()) + at);
        generate(head + (step * stride()), size,
                 [=, from = rows + (step * size)](int64_t i) { return from[i]; });
      }
    });
  }

  int64_t steps, count, size;
};

void multiply_by(float* values, const float* factors, int64_t count) {
  vectorized([=] { generate(values, count, [=](int64_t i) { return values[i] * factors[i]; }); });
}

class BlockedAttention {
 public:
  BlockedAttention(const KernelRequest& request, Machine machine)
      : is_gradient_(request.primitive == "AttentionGrad"),
        first_(is_gradient_ ? 1 : 0),
        samples_(request.inputs[0].shape[0]),
        query_(request.inputs[first_].shape),
        key_(request.inputs[first_ + 1].shape),
        value_(request.inputs[first_ + 2].shape),
        result_({samples_, query_.steps, query_.count, value_.size}),
        block_rows_(even_size(query_.steps, kMostRows, 32)),
        scores_(request, first_, machine),
        multiplier_(machine.multiplier),
        pool_(machine.pool) {}

  size_t scratch_bytes() const { return float_bytes(pool_->threads() * thread_floats()); }

  void run(const KernelCall& call) const {
    // The gradient of a shared head is a sum over its queries' heads, which one thread takes in order.
    const int64_t heads = is_gradient_ ? key_.count : query_.count;
    pool_->for_each(samples_ * heads, [&](int64_t tile, int thread) {
      float* next = call.scratch_floats() + (thread * thread_floats());
      const auto take = [&](int64_t floats) { return std::exchange(next, next + floats); };
      const Room room{take(PanelProduct::kScratchFloats),
                      take(packed_floats()),
                      take(packed_floats()),
                      take(block_floats()),
                      take(scores_.has_dropout() ? block_floats() : 0),
                      next};
      if (is_gradient_) {
        differentiate(call, tile / heads, tile % heads, room);
      } else {
        attend(call, tile / heads, tile % heads, room);
      }
    });
  }

 private:
  static constexpr int64_t kMostRows = 96;

  /// A thread's scratch.
  struct Room {
    float* strip;
    float* keys;
    float* values;
    float* shares;
    float* dropout;
    /// For the gradient: another block, the keys packed the other way, two sums, and a block's rows packed.
    float* rest;
  };

  int64_t packed_floats() const {
    return round_up(key_.steps, 32) * round_up(std::max(key_.size, value_.size), 32);
  }
  int64_t block_floats() const { return block_rows_ * round_up(key_.steps, 16); }
  int64_t thread_floats() const {
    const int64_t rest = block_floats() + (3 * packed_floats()) +
                         PackedMatrix::most_floats(block_rows_, std::max(key_.size, value_.size));
    return PanelProduct::kScratchFloats + (2 * packed_floats()) +
           ((scores_.has_dropout() ? 2 : 1) * block_floats()) + (is_gradient_ ? rest : 0);
  }

  /// The layouts of a head's keys or values with the steps as columns, and as the depth.
  PackedMatrix across(const Heads& heads) const { return {*multiplier_, heads.size, heads.steps}; }
  PackedMatrix down(const Heads& heads) const { return {*multiplier_, heads.steps, heads.size}; }

  /// Finds the shares of a block of queries, before dropout.
  Queries find_shares(const KernelCall& call, int64_t sample, int64_t head, int64_t block,
                      const Room& room) const {
    Queries queries{sample, head, Range{0, query_.steps}.part(block, block_rows_)};
    scores_.find_keys(call, queries);
    across(key_).multiply({call.in(first_) + query_.offset(queries), query_.stride()}, queries.rows.size,
                          room.keys, {0, queries.keys},
                          {.data = room.shares, .stride = queries.stride, .is_far = true, .is_padded = true},
                          room.strip);
    scores_.to_shares(call, queries, room.shares);
    if (scores_.has_dropout()) scores_.draw_dropout(call, queries, room.dropout);
    return queries;
  }

  void attend(const KernelCall& call, int64_t sample, int64_t head, const Room& room) const {
    const int64_t shared = head / (query_.count / key_.count);
    across(key_).pack({call.in(1) + key_.offset(sample, shared), key_.stride(), true}, room.keys);
    down(value_).pack({call.in(2) + value_.offset(sample, shared), value_.stride()}, room.values);
    for (int64_t block = 0; block < ceil_div(query_.steps, block_rows_); ++block) {
      const Queries queries = find_shares(call, sample, head, block, room);
      if (scores_.has_dropout()) multiply_by(room.shares, room.dropout, queries.rows.size * queries.stride);
      down(value_).multiply({room.shares, queries.stride}, queries.rows.size, room.values, {0, value_.size},
                            {call.out() + result_.offset(queries), result_.stride()}, room.strip,
                            queries.keys);
    }
  }

  void differentiate(const KernelCall& call, int64_t sample, int64_t shared, const Room& room) const {
    float* of_scores = room.rest;
    float* keys_down = of_scores + block_floats();
    const float* key = call.in(2) + key_.offset(sample, shared);
    across(key_).pack({key, key_.stride(), true}, room.keys);
    down(key_).pack({key, key_.stride()}, keys_down);
    across(value_).pack({call.in(3) + value_.offset(sample, shared), value_.stride(), true}, room.values);
    // Their rows lie far apart in the outputs, so they are summed side by side first.
    const Target of_key{keys_down + packed_floats(), key_.size, true};
    const Target of_value{of_key.data + packed_floats(), value_.size, true};
    float* packed_rows = of_value.data + packed_floats();
    std::fill_n(of_key.data, 2 * packed_floats(), 0.0F);
    const int64_t sharing = query_.count / key_.count;
    const int64_t blocks = ceil_div(query_.steps, block_rows_);
    for (int64_t index = 0; index < sharing * blocks; ++index) {
      const Queries queries =
          find_shares(call, sample, (shared * sharing) + (index / blocks), index % blocks, room);
      const int64_t rows = queries.rows.size;
      const auto add_transposed = [&](const float* block, MatrixView factor, int64_t size, Target out) {
        const PackedMatrix layout(*multiplier_, rows, size);
        layout.pack(factor, packed_rows);
        layout.multiply({block, queries.stride, true}, queries.keys, packed_rows, {0, size}, out, room.strip);
      };
      const MatrixView gradient{call.in(0) + result_.offset(queries), result_.stride()};
      across(value_).multiply(
          gradient, rows, room.values, {0, queries.keys},
          {.data = of_scores, .stride = queries.stride, .is_far = true, .is_padded = true}, room.strip);
      if (scores_.has_dropout()) multiply_by(of_scores, room.dropout, rows * queries.stride);
      scores_.to_gradient(call, queries, room.shares, of_scores);
      if (scores_.has_dropout()) multiply_by(room.shares, room.dropout, rows * queries.stride);
      add_transposed(room.shares, gradient, value_.size, of_value);
      add_transposed(of_scores, {call.in(1) + query_.offset(queries), query_.stride()}, key_.size, of_key);
      down(key_).multiply({of_scores, queries.stride}, rows, keys_down, {0, key_.size},
                          {call.out() + query_.offset(queries), query_.stride()}, room.strip, queries.keys);
    }
    key_.scatter(of_key.data, call.out(1) + key_.offset(sample, shared));
    value_.scatter(of_value.data, call.out(2) + value_.offset(sample, shared));
  }

  bool is_gradient_;
  /// The query's place among the inputs.
  int64_t first_;
  int64_t samples_;
  Heads query_, key_, value_, result_;
  int64_t block_rows_;
  Scores scores_;
  const Multiplier* multiplier_;
  ThreadPool* pool_;
};

Kernel blocked_attention(const KernelRequest& request, Machine machine) {
  const BlockedAttention attention(request, machine);
  return {[attention](const KernelCall& call) { attention.run(call); }, attention.scratch_bytes()};
}

}  // namespace

KernelTable attention_kernels() {
  return {{"Attention", blocked_attention}, {"AttentionGrad", blocked_attention}};
}

}  // namespace baton::cpu
