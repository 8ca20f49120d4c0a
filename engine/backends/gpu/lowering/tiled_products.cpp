#include "baton/engine/backends/gpu/lowering/tiled_products.h"

#include <algorithm>
#include "baton/engine/backends/gpu/code/product_form.h"
#include "baton/engine/backends/gpu/fusion/fusion.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

using FormKind = ProductForm::Kind;

/// The kernel copies so many floats at a time.
constexpr int64_t kPack = 4;

// Tiles and parts follow from the shapes alone, since they decide the order of the sums.
ProductForm with_tiles(ProductForm form) {
  // Two for each processor of a large GPU.
  constexpr int kBlocks = 256;
  constexpr int kFewestSteps = 4;
  form.tiles = {64, 64, 32, 32, 3};
  if (form.columns <= 32) form.tiles = {64, 32, 16, 32, 3};
  if (form.columns <= 16) form.tiles = {64, 16, 16, 16, 3};
  if (form.rows <= 32) form.tiles = {32, 32, 16, 16, 3};
  if (form.rows <= 16) form.tiles = {16, 64, 16, 16, 3};
  form.parts = std::max(1, std::min(kBlocks / form.blocks(), form.steps() / kFewestSteps));
  form.parts = static_cast<int>(ceil_div(form.steps(), form.part_steps()));
  return form;
}

std::string text_of(const WindowAxis& axis) {
  return fmt::format("{{{}, {}, {}, {}, {}, {}}}", axis.input, axis.output, axis.kernel, axis.stride,
                     axis.dilation, axis.pad);
}

Launch launch_for(const ProductForm& form) {
  constexpr std::array kNames = {"multiply_tiled", "convolve_tiled", "convolve_to_input_tiled",
                                 "convolve_to_weights_tiled"};
  const ProductTiles& tiles = form.tiles;
  Launch launch{.source = {.name = kNames.at(static_cast<size_t>(form.kind)),
                           .threads = tiles.threads(),
                           .shared_bytes = int64_t{sizeof(float)} * tiles.stages * form.stage_floats()},
                .blocks = form.blocks()};
  constexpr size_t kFirst = Launch::kFirstTensor;
  launch.source.text = fmt::format(
      "struct Own {{\n"
      "  static constexpr ProductForm kForm{{ProductForm::Kind({}), {}, {}, {}, {}, {}, {{{}, {}, {}, {}, "
      "{}}}, {},\n"
      "                                     {}, {}, {}, {}, {}}};\n"
      "}};\n"
      "BATON_KERNEL({}, {}, {}) {{\n"
      "  TiledProduct<Own>().multiply(arguments.at<float>({}), arguments.at<float>({}), "
      "arguments.at<float>({}));\n"
      "}}\n",
      static_cast<int>(form.kind), form.rows, form.columns, form.depth, form.is_first_along_depth,
      form.is_second_along_depth, tiles.rows, tiles.columns, tiles.warp_rows, tiles.warp_columns,
      tiles.stages, form.parts, form.samples, form.channels, form.filters, text_of(form.down),
      text_of(form.across), launch.source.name, launch.source.threads, kFirst + 3, kFirst, kFirst + 1,
      kFirst + 2);
  return launch;
}

/// The result has this shape. A few parts are added by whichever kernel reads them.
Value multiplied(const KernelRequest& node, const ProductForm& shapes, const Values& factors,
                 const Shape& shape) {
  constexpr int kFewParts = 8;
  const ProductForm form = with_tiles(shapes);
  const Value parts = add_own(kGenerated, factors, described(attributes_of(launch_for(form)), node, "tiled"),
                              {{DType::f32, {form.parts, element_count(shape)}}})[0];
  if (form.parts > kFewParts) return ops::reshape(ops::sum(parts, {0}), shape);
  Values each;
  for (int part = 0; part < form.parts; ++part)
    each.push_back(ops::reshape(ops::narrow(parts, 0, part, 1), shape));
  return ops::add_all(each);
}

/// With channels last, and zeros after them up to that number.
Value with_channels(const Value& x, int64_t channels) {
  if (x.dim(-1) == channels) return x;
  Shape shape = x.shape();
  shape.back() = channels;
  return ops::unslice(x, Ints(shape.size(), 0), Ints(shape.size(), 1), shape);
}

WindowAxis window_axis(const LibraryConvolution& c, size_t axis) {
  const auto of = [&](const Ints& values) { return static_cast<int>(values.at(axis)); };
  return {of(c.input), of(c.output), of(c.kernel), of(c.strides), of(c.dilations), of(c.pads_begin)};
}

ProductForm form_of(const LibraryConvolution& c) {
  ProductForm form{.kind = FormKind::forward,
                   .rows = static_cast<int>(c.samples * element_count(c.output)),
                   .columns = static_cast<int>(c.filters),
                   .depth = static_cast<int>(c.channels * element_count(c.kernel)),
                   .is_first_along_depth = true,
                   .is_second_along_depth = c.direction == LibraryConvolution::Direction::forward,
                   .samples = static_cast<int>(c.samples),
                   .channels = static_cast<int>(c.channels),
                   .filters = static_cast<int>(c.filters),
                   .down = window_axis(c, 0),
                   .across = window_axis(c, 1)};
  if (c.direction == LibraryConvolution::Direction::to_weights) {
    form.kind = FormKind::to_weights;
    form.is_first_along_depth = false;
    std::swap(form.rows, form.depth);
  }
  if (c.direction == LibraryConvolution::Direction::to_input) {
    form.kind = FormKind::to_input;
    form.rows = form.samples * form.down.class_positions() * form.across.class_positions();
    form.columns = form.channels;
    form.depth = form.filters * form.down.class_taps() * form.across.class_taps();
  }
  return form;
}

bool can_tile(const LibraryConvolution& c) {
  const auto fits = [](const Shape& shape) { return fits_generated_kernel({DType::f32, shape}); };
  const bool has_plain_classes = element_count(c.strides) == 1 || element_count(c.dilations) == 1;
  return c.groups == 1 && c.input.size() == 2 && c.filters % kPack == 0 &&
         std::ranges::all_of(c.shapes(), fits) &&
         (c.direction != LibraryConvolution::Direction::to_input || has_plain_classes);
}

}  // namespace

bool goes_in_tiles(const KernelRequest& node, const Target& target) {
  const Product product = product_of(node);
  const bool comes_in_packs = (product.transpose_a ? product.rows : product.depth) % kPack == 0 &&
                              (product.transpose_b ? product.depth : product.columns) % kPack == 0;
  // From here on cuBLAS fills the GPU. Below, it divides the depth, which takes a second kernel.
  constexpr int64_t kLargeSide = 256;
  constexpr double kLargeWork = 1 << 29;
  const bool is_large =
      std::min(product.rows, product.columns) >= kLargeSide &&
      static_cast<double>(product.rows * product.columns) * static_cast<double>(product.depth) >= kLargeWork;
  return target.tiles_products && !is_large && product.batch == 1 && comes_in_packs &&
         fits_generated_kernel(node.inputs[0]) && fits_generated_kernel(node.inputs[1]) &&
         fits_generated_kernel(node.outputs[0]);
}

Replacement tiled_product(const KernelRequest& node) {
  const Product product = product_of(node);
  const ProductForm form{.kind = FormKind::matrices,
                         .rows = static_cast<int>(product.rows),
                         .columns = static_cast<int>(product.columns),
                         .depth = static_cast<int>(product.depth),
                         .is_first_along_depth = !product.transpose_a,
                         .is_second_along_depth = product.transpose_b};
  return replace_by(
      node, [&](const Values& in) -> Values { return {multiplied(node, form, in, node.outputs[0].shape)}; });
}

Replacement tiled_convolution(const KernelRequest& node, const ConvolutionShape& shape,
                              const Target& target) {
  LibraryConvolution padded(shape, DType::f32);
  const int64_t channels = std::exchange(padded.channels, ceil_div(padded.channels, kPack) * kPack);
  if (!target.tiles_products || !can_tile(padded)) return std::nullopt;
  const ProductForm form = form_of(padded);
  return replace_by(node, [&](const Values& in) -> Values {
    Shape result = node.outputs[0].shape;
    if (form.kind == FormKind::to_weights) {
      result.erase(result.begin() + 1);
      result.push_back(padded.channels);
      const Value gradient = multiplied(node, form, {with_channels(in[1], padded.channels), in[0]}, result);
      return {ops::move_axis(ops::narrow(gradient, -1, 0, channels), -1, 1)};
    }
    const Value weights = with_channels(ops::move_axis(in[1], 1, -1), padded.channels);
    if (form.kind == FormKind::forward)
      return {multiplied(node, form, {with_channels(in[0], padded.channels), weights}, result)};
    result.back() = padded.channels;
    return {ops::narrow(multiplied(node, form, {in[0], weights}, result), -1, 0, channels)};
  });
}

}  // namespace baton::gpu
