// What the kernels of a language model's head share. It gathers the rows that have a label, and passes once
// over the classes in chunks, so that only one chunk's logits exist at a time.
#pragma once

#include <cmath>

#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/tiling.h"

namespace baton::cpu {

class HeadPass {
 public:
  /// What becomes of a chunk once the kernel has turned its logits into shares or gradients.
  enum class Then : uint8_t {
    nothing,
    /// It is multiplied by the chunk's weights, and summed over the chunks into Rows::totals.
    times_weights,
    /// It is multiplied by the hidden rows, which gives the chunk's part of the first output.
    times_hidden
  };

  /// The rows that have a label, in the call's scratch memory.
  struct Rows {
    int64_t count = 0;
    /// Where each is in the inputs and outputs.
    int64_t* places = nullptr;
    /// [count, width].
    float* totals = nullptr;
    /// `state_bytes` for each, which are the kernel's own.
    std::byte* states = nullptr;
  };

  HeadPass(const KernelRequest& request, Machine machine, Then then, size_t state_bytes);

  int64_t width() const { return width_; }
  int64_t classes() const { return classes_; }
  size_t scratch_bytes() const;

  /// Throws for a label that is no class.
  Rows gather(const KernelCall& call) const;
  /// `visit(row, chunk, logits)` changes one row's logits of a chunk in place, and returns the factor for
  /// that row's totals so far. It is vectorised, and several threads may visit rows at once.
  template <typename Function>
  void run(const KernelCall& call, const Rows& rows, const Function& visit) const {
    // The compiler cannot look through a std::function, so the visit is vectorised before it becomes one.
    pass_over_classes(call, rows, [&](int64_t row, Range chunk, float* logits) {
      float factor = 0;
      vectorized([&] { factor = visit(row, chunk, logits); });
      return factor;
    });
  }

 private:
  using Visit = std::function<float(int64_t row, Range chunk, float* logits)>;
  struct Room;
  struct Products {
    Kernel logits;
    Kernel second;
  };

  int64_t most_rows() const { return round_up(rows_, row_step_); }
  Products prepare_products(Attributes attributes, int64_t rows, int64_t chunk);
  void pass_over_classes(const KernelCall& call, const Rows& rows, const Visit& visit) const;
  void take_chunk(const KernelCall& call, int64_t kept, Range chunk, const Products& products,
                  const Visit& visit) const;

  Then then_;
  Machine machine_;
  int64_t rows_, width_, weight_rows_, classes_, ignored_;
  int64_t row_step_;
  size_t state_bytes_;
  bool is_integer_;
  /// By the number of rows, and for each a whole chunk's and the last one's.
  std::vector<Products> products_;
  size_t product_scratch_bytes_ = 0;
};

inline float highest_logit(const float* logits, int64_t count) {
  return fold_lanes(
      count, -INFINITY, [=](int64_t i) { return logits[i]; }, [](float a, float b) { return b > a ? b : a; });
}

/// A kernel of a class that has a HeadPass `pass`, and run().
template <typename Head>
Kernel head_kernel(const KernelRequest& request, Machine machine) {
  const auto head = std::make_shared<const Head>(request, machine);
  return {.run = [head](const KernelCall& call) { head->run(call); },
          .scratch_bytes = head->pass.scratch_bytes(),
          .streamed_input = 1};
}

}  // namespace baton::cpu
