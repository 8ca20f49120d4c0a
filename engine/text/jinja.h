// The part of Jinja that chat templates use, set up as transformers sets it up: a block tag takes the spaces
// before it on its line, and the line end after it.
#pragma once

#include "baton/engine/base/spelling.h"
#include "baton/engine/text/jinja_value.h"

namespace baton::jinja {

struct Expression {
  enum class Kind : uint8_t {
    literal,
    variable,
    list,
    dict,         ///< keys and values in turn
    item,         ///< the object and the key
    slice,        ///< the object, the start, the stop and the step
    operation,    ///< one or two operands
    conditional,  ///< the condition, and the two results
    function,
    method,  ///< the object comes first here, and for a filter and a test
    filter,
    test,
  };

  Kind kind = Kind::literal;
  /// Of the variable, the operator or what is called.
  std::string name;
  std::vector<Expression> operands;
  Value value;
  /// Set for an argument that is given by name.
  std::string keyword;
  int depth = 0;
};

struct Statement {
  enum class Kind : uint8_t { output, branch, loop, assignment, leave_loop, next_turn };

  Kind kind = Kind::output;
  int line = 0;
  /// What is written, tested, gone over or assigned. A loop may have a condition as its second.
  std::vector<Expression> expressions;
  /// A loop's variables. For an assignment the variable, and any attribute of it.
  Names names;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Template = std::vector<Statement>;

/// Throws, naming the line, for a mistake or a feature that is not supported.
Template parse(std::string_view source);
/// Throws if the template raises an exception, or uses up its Budget.
std::string render(const Template& statements, Dict variables);

}  // namespace baton::jinja
