// Rules that give attention the blocked kernels of code/attention.h, which store no scores.
#include <fmt/ranges.h>
#include "baton/engine/backends/gpu/code/attention_tiles.h"
#include "baton/engine/backends/gpu/fusion/literals.h"
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

/// One attention: its shapes and its options.
class BlockedAttention {
 public:
  /// `inputs` are those of Attention. With a window, there are positions in place of a bias and a mask.
  BlockedAttention(std::vector<TensorType> inputs, const Attributes& attributes, bool in_bf16,
                   const Target& target)
      : inputs_(std::move(inputs)),
        attributes_(attributes),
        target_(target),
        dtype_(in_bf16 ? DType::bf16 : DType::f32),
        query_(inputs_[0].shape),
        value_(inputs_[2].shape),
        tiles_{.size = static_cast<int>(query_[3]),
               .width = static_cast<int>(value_[3]),
               .element_bytes = static_cast<int>(size_of(dtype_))} {}

  bool is_possible() const {
    const Device::Features& features = target_.device.features();
    return target_.blocks_attention && features.has_tensor_cores &&
           std::max(query_[3], value_[3]) <= AttentionTiles::kLargestHead &&
           tiles_.backward_bytes() <= features.most_shared_bytes;
  }

  /// The result, and what the gradient needs: the result as it is stored, and two numbers of each row's
  /// softmax.
  Values forward(const KernelRequest& node, Values in) const {
    for (size_t factor = 0; factor < 3; ++factor) in[factor] = stored_as(in[factor], dtype_);
    const Values out =
        add_own(kGenerated, in, launch(node, "attend", in.size() + 2, query_blocks(), tiles_.forward_bytes()),
                {{dtype_, {query_[0], query_[1], query_[2], value_[3]}},
                 {DType::f32, {query_[0], query_[1], query_[2], 2}}});
    return {as_float(out[0]), out[0], out[1]};
  }

  /// Takes the inputs of AttentionGrad, and then what forward() has saved.
  Values backward(const KernelRequest& node, const Values& in) const {
    const Value gradient = stored_as(in[0], dtype_);
    Values operands(in.begin() + 1, in.end() - 2);
    std::vector<TensorType> types;
    for (size_t factor = 0; factor < 3; ++factor) {
      operands[factor] = stored_as(operands[factor], dtype_);
      types.push_back(operands[factor].type());
    }
    const Value means = ops::sum(as_float(gradient) * as_float(in[in.size() - 2]), {3});
    operands.insert(operands.end(), {gradient, in.back(), means});
    const int64_t key_blocks = value_[0] * value_[2] * ceil_div(value_[1], AttentionTiles::kOwnRows);
    Values out = add_own(kGenerated, operands,
                         launch(node, "attend_backward", operands.size() + 3, key_blocks + query_blocks(),
                                tiles_.backward_bytes()),
                         types);
    for (Value& each : out) each = as_float(each);
    return out;
  }

 private:
  int64_t query_blocks() const {
    return query_[0] * query_[2] * ceil_div(query_[1], AttentionTiles::kOwnRows);
  }
  Shape scores() const { return {query_[0], query_[2], query_[1], value_[1]}; }
  bool drops() const { return attributes_.real("probability", 0) > 0; }

  /// The slot among the kernel's arguments of the first further input of this type, and its strides.
  std::string optional_input(const char* name, DType dtype) const {
    for (size_t index = 3; index < inputs_.size(); ++index) {
      if (inputs_[index].dtype != dtype) continue;
      return fmt::format(".{} = {{{}, {{{}}}}}", name, Launch::kFirstTensor + index,
                         fmt::join(broadcast_strides(inputs_[index].shape, scores()), ", "));
    }
    return fmt::format(".{} = {{}}", name);
  }

  Attributes launch(const KernelRequest& node, const std::string& function, size_t tensors, int64_t blocks,
                    int64_t shared_bytes) const {
    const DropoutMask mask({{"probability", attributes_.real("probability", 0)}});
    const size_t slots = Launch::kFirstTensor + tensors;
    Launch all{.source = {.name = function + "_blocked",
                          .threads = AttentionTiles::kThreads,
                          .shared_bytes = shared_bytes},
               .blocks = blocks};
    if (drops()) all.random_streams = {{attributes_.get<std::string>("name"), element_count(scores())}};
    all.source.text = fmt::format(
        "struct Own {{\n"
        "  using Element = {};\n"
        "  static constexpr AttentionForm kForm{{\n"
        "      .tiles = {{{}, {}, {}}}, .batch = {}, .asking = {}, .asked = {}, .heads = {}, .shared_heads = "
        "{},\n"
        "      .scale_bits = {}U, .fill_bits = {}U, .is_causal = {}, .window = {}, .splits_floats = {},\n"
        "      {}, {}, {},\n"
        "      .first_own_slot = {}, .random_slot = {}, .drop_below = {}U, .kept_bits = {}U}};\n"
        "}};\n"
        "BATON_KERNEL({}, {}, {}) {{ attention_of<Own>(arguments).{}(); }}\n",
        type_name(dtype_), tiles_.size, tiles_.width, tiles_.element_bytes, query_[0], query_[1], value_[1],
        query_[2], value_[2], std::bit_cast<uint32_t>(attributes_.real("scale")),
        std::bit_cast<uint32_t>(attributes_.real("fill", 0)), attributes_.flag("causal"),
        std::min<int64_t>(attributes_.integer("window", 0), value_[1]),
        !target_.device.features().allows_tf32, optional_input("bias", DType::f32),
        optional_input("mask", DType::boolean), optional_input("positions", DType::i64),
        Launch::kFirstTensor + inputs_.size(), drops() ? slots : 0, mask.threshold,
        std::bit_cast<uint32_t>(mask.scale), all.source.name, all.source.threads, slots + (drops() ? 2 : 0),
        function);
    return described(attributes_of(all), node, "blocked");
  }

  std::vector<TensorType> inputs_;
  const Attributes& attributes_;
  const Target& target_;
  DType dtype_;
  Shape query_;
  Shape value_;
  AttentionTiles tiles_;
};

Replacement lower_attention(const KernelRequest& node, const Target& target) {
  const BlockedAttention blocked(node.inputs, node.attributes, is_in_bf16(node, target), target);
  if (!blocked.is_possible()) return own_expansion(node, is_in_bf16(node, target));
  return replace_by(node, [&](const Values& in) { return blocked.forward(node, in); });
}

Replacement lower_attention_gradient(const KernelRequest& node, const Target& target) {
  const BlockedAttention plain({node.inputs.begin() + 1, node.inputs.end()}, node.attributes,
                               is_in_bf16(node, target), target);
  if (!plain.is_possible()) return own_expansion(node, is_in_bf16(node, target));
  const BlockedAttention blocked({node.inputs.begin() + 1, node.inputs.end() - 2}, node.attributes,
                                 is_in_bf16(node, target), target);
  return replace_by(node, [&](const Values& in) { return blocked.backward(node, in); });
}

// Its own expansion is left to a loop, whose kernels cannot be moved ahead of the writing of the cache.
Replacement lower_cached_attention(const KernelRequest& node, const Target& target) {
  std::vector<TensorType> inputs = node.inputs;
  for (size_t index = 0; index < 3; ++index) inputs[index].shape.insert(inputs[index].shape.begin(), 1);
  inputs[3].shape.push_back(1);
  const BlockedAttention blocked(inputs, node.attributes, false, target);
  if (!blocked.is_possible()) return std::nullopt;
  return replace_by(node, [&](const Values& in) -> Values { return {blocked.forward(node, in)[0]}; });
}

}  // namespace

Rules attention_rules() {
  return {{"Attention", lower_attention},
          {"AttentionGrad", lower_attention_gradient},
          {"CachedAttention", lower_cached_attention}};
}

}  // namespace baton::gpu
