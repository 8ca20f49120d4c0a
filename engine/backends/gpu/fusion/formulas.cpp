#include "baton/engine/backends/gpu/fusion/formulas.h"

#include <fmt/ranges.h>
#include "baton/engine/backends/gpu/fusion/literals.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu {
namespace {

/// By primitive: the function that takes its inputs. Those without a namespace are in code/elements.h.
const std::map<std::string_view, std::string_view>& functions() {
#define BATON_NAMED(Name, function) {#Name, #function},
  static const std::map<std::string_view, std::string_view> kFunctions = {
      {"Add", "sum_of"},
      {"Sub", "difference_of"},
      {"Mul", "product_of"},
      {"Div", "formula::divide"},
      {"Neg", "negative_of"},
      {"Max", "formula::max"},
      {"Min", "formula::min"},
      {"Equal", "is_equal"},
      {"Less", "is_less"},
      {"Where", "chosen"},
      {"Cast", "converted"},
      {"Clip", "formula::clip"},
      {"ClipGrad", "formula::clip_gradient"},
      {"ToBf16", "narrowed"},
      {"MulAdd", "std::fma"},
      {"Keep", ""},
      BATON_UNARY_FORMULAS(BATON_NAMED) BATON_UNARY_RARE_FUNCTIONS(BATON_NAMED)
          BATON_BINARY_FORMULAS(BATON_NAMED)};
#undef BATON_NAMED
  return kFunctions;
}

}  // namespace

bool has_formula(const Node& node) { return functions().contains(node.primitive->name); }

std::string formula_of(const Graph& graph, const Node& node, const Names& operands) {
  const std::string_view name = node.primitive->name;
  std::string function(functions().at(name));
  Names arguments = operands;
  if (name == "Clip" || name == "ClipGrad")
    arguments.insert(arguments.end(),
                     {literal(node.attributes.real("low")), literal(node.attributes.real("high"))});
  if (name == "Cast") {
    const DType dtype = graph.type(node.outputs[0]).dtype;
    function = dtype == DType::boolean ? "is_not_zero" : fmt::format("converted<{}>", type_name(dtype));
  }
  return fmt::format("{}({})", function, fmt::join(arguments, ", "));
}

}  // namespace baton::gpu
