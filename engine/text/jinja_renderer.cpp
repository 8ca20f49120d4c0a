// Runs a template's statements.
#include <algorithm>
#include <ranges>

#include "baton/engine/text/jinja.h"
#include "baton/engine/text/jinja_library.h"

namespace baton::jinja {
namespace {

class Renderer {
 public:
  explicit Renderer(Dict variables) : scopes_{std::move(variables)} {}

  std::string run(const Template& statements) {
    try {
      run_block(statements);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("line {}", line_));
    }
    return std::move(output_);
  }

 private:
  enum class Flow : uint8_t { goes_on, next_turn, leaves_loop };
  static constexpr size_t kStepUnits = 16;

  Flow run_block(const Template& statements) {
    for (const Statement& statement : statements) {
      if (const Flow flow = run_statement(statement); flow != Flow::goes_on) return flow;
    }
    return Flow::goes_on;
  }

  Flow run_statement(const Statement& statement) {
    line_ = statement.line;
    if (statement.kind == Statement::Kind::leave_loop) return Flow::leaves_loop;
    if (statement.kind == Statement::Kind::next_turn) return Flow::next_turn;
    const Value value = evaluate(statement.expressions[0]);
    if (statement.kind == Statement::Kind::branch)
      return run_block(value.is_true() ? statement.body : statement.otherwise);
    if (statement.kind == Statement::Kind::loop) return run_loop(statement, value);
    if (statement.kind == Statement::Kind::assignment) {
      assign(statement.names, value);
    } else {
      budget_.spend(value.weight());
      output_ += value.text();
    }
    return Flow::goes_on;
  }

  void assign(const Names& names, const Value& value) {
    if (names.size() == 1) return set_entry(scopes_.back(), names[0], value);
    const Value target = variable(names[0]);
    if (target.space() == nullptr || value.space() != nullptr)
      throw error(Code::data, "it sets '{}.{}', which needs a namespace and a plain value", names[0],
                  names[1]);
    set_entry(*target.space()->entries, names[1], value);
  }

  /// What is set within a turn of a loop lasts only for that turn.
  void begin_turn(const Statement& loop, const Value& item) {
    const List values = loop.names.size() == 1 ? List{item} : item.items();
    budget_.spend(kStepUnits * values.size());
    if (values.size() != loop.names.size())
      throw error(Code::data, "a loop has {} variables for {} values", loop.names.size(), values.size());
    Dict& scope = scopes_.emplace_back();
    for (size_t index = 0; index < values.size(); ++index) set_entry(scope, loop.names[index], values[index]);
  }

  static Dict loop_variable(const List& items, int64_t index) {
    const int64_t count = std::ssize(items);
    return {{"index0", index},
            {"index", index + 1},
            {"revindex0", count - index - 1},
            {"revindex", count - index},
            {"first", index == 0},
            {"last", index + 1 == count},
            {"length", count},
            {"previtem", index > 0 ? items[index - 1] : Value()},
            {"nextitem", index + 1 < count ? items[index + 1] : Value()}};
  }

  Flow run_loop(const Statement& loop, const Value& over) {
    List items = over.items();
    budget_.spend(kStepUnits * kStepUnits * items.size());
    if (loop.expressions.size() > 1) {
      std::erase_if(items, [&](const Value& item) {
        begin_turn(loop, item);
        const bool is_kept = evaluate(loop.expressions[1]).is_true();
        scopes_.pop_back();
        return !is_kept;
      });
    }
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      begin_turn(loop, items[index]);
      set_entry(scopes_.back(), "loop", loop_variable(items, index));
      const Flow flow = run_block(loop.body);
      scopes_.pop_back();
      if (flow == Flow::leaves_loop) break;
    }
    return items.empty() ? run_block(loop.otherwise) : Flow::goes_on;
  }

  Value variable(const std::string& name) {
    for (const Dict& scope : scopes_ | std::views::reverse) {
      budget_.spend(scope.size());
      const auto found = std::ranges::find(scope, name, &Dict::value_type::first);
      if (found != scope.end()) return found->second;
    }
    return {};
  }

  Value evaluate_operation(const Expression& expression) {
    const Value left = evaluate(expression.operands[0]);
    if (expression.name == "not") return !left.is_true();
    if (expression.name == "and" || expression.name == "or")
      return left.is_true() == (expression.name == "or") ? left : evaluate(expression.operands[1]);
    return apply_operator(expression.name, left, evaluate(expression.operands[1]), budget_);
  }

  Value evaluate_call(const Expression& expression) {
    Call call{.name = expression.name, .budget = budget_};
    for (const Expression& operand : expression.operands) {
      const Value value = evaluate(operand);
      // A template asks for the number of messages at each of them, which takes no pass over their text.
      const bool only_counts = call.name == "length" && value.list() != nullptr;
      if (!only_counts && expression.kind != Expression::Kind::test) budget_.spend(value.weight());
      if (operand.keyword.empty()) {
        call.arguments.push_back(value);
      } else {
        call.keywords.emplace_back(operand.keyword, value);
      }
    }
    if (expression.kind == Expression::Kind::function) return call_function(call);
    if (call.arguments.empty()) throw error(Code::data, "'{}' has nothing to act on", call.name);
    if (expression.kind == Expression::Kind::method) return call_method(call);
    if (expression.kind == Expression::Kind::filter) return apply_filter(call);
    budget_.spend(call.argument(1).weight());
    return passes_test(call);
  }

  List evaluate_all(const Expression& expression) {
    List values;
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
    return values;
  }

  Value evaluate(const Expression& expression) {
    using Kind = Expression::Kind;
    budget_.spend(kStepUnits);
    switch (expression.kind) {
      case Kind::literal:
        return expression.value;
      case Kind::variable:
        return variable(expression.name);
      case Kind::list:
        return evaluate_all(expression);
      case Kind::dict: {
        const List values = evaluate_all(expression);
        Dict entries;
        for (size_t at = 0; at < values.size(); at += 2) {
          budget_.spend(values[at].weight() + at);
          set_entry(entries, values[at].as_string(), values[at + 1]);
        }
        return entries;
      }
      case Kind::item: {
        const List values = evaluate_all(expression);
        return item_of(values[0], values[1], budget_);
      }
      case Kind::slice: {
        const List values = evaluate_all(expression);
        budget_.spend(values[0].weight());
        return slice_of(values[0], values[1], values[2], values[3]);
      }
      case Kind::operation:
        return evaluate_operation(expression);
      case Kind::conditional:
        return evaluate(expression.operands[evaluate(expression.operands[0]).is_true() ? 1 : 2]);
      case Kind::function:
      case Kind::method:
      case Kind::filter:
      case Kind::test:
        break;
    }
    return evaluate_call(expression);
  }

  std::vector<Dict> scopes_;
  Budget budget_;
  std::string output_;
  int line_ = 0;
};

}  // namespace

std::string render(const Template& statements, Dict variables) {
  return Renderer(std::move(variables)).run(statements);
}

}  // namespace baton::jinja
