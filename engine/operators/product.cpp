// Matrix products and Einstein sums.
#include <algorithm>
#include <cctype>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

/// Gives `layer(x)`, for a dense layer, which treats all rows alike. If those of `x` are another tensor's in
/// a new order, the layer takes that tensor, and its result is reordered. The next transpose often undoes
/// that: PyTorch's MultiheadAttention puts the steps before the samples, and back again, around each of its
/// layers.
template <typename Layer>
Value row_by_row(const Value& x, const Layer& layer) {
  const Node* reshaping = x.made_by("Reshape");
  const auto [source, order] =
      ops::as_transposed(reshaping == nullptr ? x : Value(x.builder(), reshaping->inputs[0]));
  if (order.empty() || x.elements() == 0) return layer(x);
  // The source's axes from here on make a row.
  int64_t first = source.rank();
  int64_t width = 1;
  while (width < x.dim(-1) && order[first - 1] == first - 1) width *= source.dim(--first);
  if (width != x.dim(-1)) return layer(x);
  Shape rows(source.shape().begin(), source.shape().begin() + first);
  Ints row_order(order.begin(), order.begin() + first);
  rows.push_back(width);
  row_order.push_back(first);
  const Value result = ops::transpose(layer(ops::reshape(source, rows)), row_order);
  Shape shape = x.shape();
  shape.back() = result.dim(-1);
  return ops::reshape(result, shape);
}

/// A wider result, such as a language model's logits, would be dearer to reorder than its input. Queries,
/// keys and values are three times as wide. Shapes that do not fit stay as the user wrote them, for the
/// error.
bool is_narrow_layer(const Value& x, const Value& weights) {
  return x.rank() > 0 && weights.rank() == 2 && x.dim(-1) == weights.dim(0) &&
         weights.dim(1) <= 3 * x.dim(-1);
}

Value matmul(Call call) {
  const auto layer = [&](const Value& x) { return ops::matmul(x, call[1]); };
  return is_narrow_layer(call[0], call[1]) ? row_by_row(call[0], layer) : layer(call[0]);
}

Value gemm(Call call) {
  if (call[0].rank() != 2 || call[1].rank() != 2) {
    throw error(Code::shape, "needs two matrices, but gets {} and {}", to_string(call[0].shape()),
                to_string(call[1].shape()));
  }
  const Value a = call.attributes.flag("transA") ? ops::swap_last(call[0]) : call[0];
  const Value b = call.attributes.flag("transB") ? ops::swap_last(call[1]) : call[1];
  const auto layer = [&](const Value& x) {
    const Value product = ops::matmul(x, b) * call.attributes.real("alpha", 1);
    return call.has(2) ? product + (call[2] * call.attributes.real("beta", 1)) : product;
  };
  const bool has_one_bias = !call.has(2) || call[2].shape() == Shape{b.dim(1)};
  return is_narrow_layer(a, b) && has_one_bias ? row_by_row(a, layer) : layer(a);
}

/// A tensor with a letter for each axis. The axes under an ellipsis get the letters from '0', counted from
/// its end.
struct Labelled {
  Value value;
  std::string axes;

  int64_t size(char letter) const { return value.dim(static_cast<int64_t>(axes.find(letter))); }
};

bool holds(const std::string& letters, char letter) { return letters.find(letter) != std::string::npos; }

std::string spell_out(std::string term, int64_t rank) {
  if (const size_t dots = term.find("..."); dots != std::string::npos) {
    term.erase(dots, 3);
    for (char letter = '0'; std::ssize(term) < rank; ++letter) term.insert(dots, 1, letter);
  }
  if (std::ssize(term) != rank)
    throw error(Code::shape, "the term '{}' does not fit a tensor of rank {}", term, rank);
  return term;
}

/// Transposes to the order of `letters`, and sums the other axes away.
Value arrange(const Labelled& x, const std::string& letters) {
  Ints order;
  Shape shape;
  for (const char letter : letters) {
    if (!holds(x.axes, letter)) throw error(Code::shape, "no operand has the axis '{}'", letter);
    order.push_back(static_cast<int64_t>(x.axes.find(letter)));
    shape.push_back(x.size(letter));
  }
  for (int64_t axis = 0; axis < x.value.rank(); ++axis) {
    if (!holds(letters, x.axes[axis])) order.push_back(axis);
  }
  const Value ordered = ops::transpose(x.value, order);
  return ops::reshape(ops::sum(ordered, ops::axes_from(ordered, std::ssize(letters))), shape);
}

Labelled take_diagonals(Labelled x) {
  for (size_t second = x.axes.size(); second-- > 0;) {
    const size_t first = x.axes.find(x.axes[second]);
    if (first == second) continue;
    const Value places = ops::integers(x.value.builder(), ops::count_to(x.size(x.axes[first])));
    const auto along = [&](size_t axis) {
      return ops::along(places, static_cast<int64_t>(axis), x.value.rank());
    };
    const Value rows = along(first);
    const Value on_diagonal = ops::equal(rows, along(second));
    Shape shape = x.value.shape();
    shape.erase(shape.begin() + static_cast<int64_t>(second));
    x.value = ops::reshape(
        ops::sum(ops::where(on_diagonal, x.value, ops::scalar(x.value, 0)), {static_cast<int64_t>(second)}),
        shape);
    x.axes.erase(second, 1);
  }
  return x;
}

/// One batched product, which sums over the shared axes that nothing `later` needs.
Labelled contract(const Labelled& a, const Labelled& b, const std::string& later) {
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char letter : a.axes) {
    if (holds(b.axes, letter)) {
      (holds(later, letter) || a.size(letter) != b.size(letter) ? batch : depth) += letter;
    } else if (holds(later, letter)) {
      rows += letter;
    }
  }
  for (const char letter : b.axes)
    columns += !holds(a.axes, letter) && holds(later, letter) ? std::string(1, letter) : "";
  const auto sizes = [](const Labelled& x, const std::string& letters) {
    Shape shape;
    for (const char letter : letters) shape.push_back(x.size(letter));
    return shape;
  };
  const auto matrices = [&](const Labelled& x, const std::string& first, const std::string& second) {
    Shape shape = sizes(x, batch);
    shape.insert(shape.end(), {element_count(sizes(x, first)), element_count(sizes(x, second))});
    return ops::reshape(arrange(x, batch + first + second), shape);
  };
  const Value left = matrices(a, rows, depth);
  const Value product = ops::matmul(left, matrices(b, depth, columns));
  Shape shape(product.shape().begin(), product.shape().end() - 2);
  std::ranges::copy(sizes(a, rows), std::back_inserter(shape));
  std::ranges::copy(sizes(b, columns), std::back_inserter(shape));
  return {ops::reshape(product, shape), batch + rows + columns};
}

Value einsum(Call call) {
  std::string equation = call.attributes.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  if (std::ranges::count(terms, ',') != std::ssize(call.inputs)) {
    throw error(Code::value, "'{}' does not have a term for each of {} inputs", equation, call.inputs.size());
  }
  std::vector<Labelled> operands;
  std::string all;
  for (const Value& input : call.inputs) {
    const Labelled operand{input, spell_out(terms.substr(0, terms.find(',')), input.rank())};
    terms.erase(0, terms.find(',') + 1);
    all += operand.axes;
    operands.push_back(take_diagonals(operand));
  }

  std::string ellipsis;
  for (char letter = '0'; letter < 'A' && holds(all, letter); ++letter) ellipsis.insert(0, 1, letter);
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  if (const size_t dots = result.find("..."); dots != std::string::npos) result.replace(dots, 3, ellipsis);

  Labelled product = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string later = result;
    for (size_t i = next + 1; i < operands.size(); ++i) later += operands[i].axes;
    product = contract(product, operands[next], later);
  }
  return arrange(product, result);
}

}  // namespace

std::vector<Operator> product_operators() {
  return {{"MatMul", single<matmul>}, {"Gemm", single<gemm>}, {"Einsum", single<einsum>}};
}

}  // namespace baton
