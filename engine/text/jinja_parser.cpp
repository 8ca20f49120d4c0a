// From a template's tokens to its statements, by recursive descent.
#include <algorithm>
#include <charconv>

#include "baton/engine/base/real_from_chars.h"
#include "baton/engine/text/jinja.h"
#include "baton/engine/text/jinja_tokens.h"

namespace baton::jinja {
namespace {

/// Parsing, rendering and destroying all recurse, so this bounds their stacks.
constexpr int kDeepest = 100;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(split_into_tokens(source)) {}

  /// Reads up to one of these tags, whose name is then the next token. Without any, it reads to the end.
  Template block(const Names& closing) {
    const Nesting nesting(*this);
    Template statements;
    while (peek().kind != Token::Kind::end) {
      const Token token = next();
      if (token.kind == Token::Kind::text) {
        statements.push_back({.line = token.line, .expressions = {{.value = token.text}}});
      } else if (token.kind == Token::Kind::begin_output) {
        statements.push_back({.line = token.line, .expressions = {expression()}});
        end_tag();
      } else if (std::ranges::count(closing, peek().text) > 0) {
        return statements;
      } else {
        statements.push_back(statement());
      }
    }
    if (!closing.empty()) throw fault(fmt::format("'{}' is missing", closing.back()));
    return statements;
  }

 private:
  using Kind = Expression::Kind;

  class Nesting {
   public:
    explicit Nesting(Parser& parser) : depth_(++parser.depth_) {
      if (depth_ > kDeepest) throw parser.fault("it nests too deeply");
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  Error fault(std::string_view what) const { return error(Code::syntax, "line {}: {}", peek().line, what); }
  Error unexpected() const { return fault(fmt::format("'{}' is not expected here", peek().text)); }
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& next() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  bool sees(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::sign) && token.text == word;
  }
  bool accept(std::string_view word) {
    if (!sees(word)) return false;
    ++at_;
    return true;
  }
  void expect(std::string_view word) {
    if (!accept(word)) throw unexpected();
  }
  std::string expect(Token::Kind kind) {
    if (peek().kind != kind) throw unexpected();
    return next().text;
  }
  void end_tag() { expect(Token::Kind::end_tag); }
  void closing_tag(std::string_view name) {
    expect(name);
    end_tag();
  }

  Statement statement() {
    Statement result{.line = peek().line};
    const std::string tag = expect(Token::Kind::name);
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") {
      result.kind = Statement::Kind::assignment;
      result.names = {expect(Token::Kind::name)};
      if (accept(".")) result.names.push_back(expect(Token::Kind::name));
      expect("=");
      result.expressions = {expression()};
    } else if (tag == "break" || tag == "continue") {
      result.kind = tag == "break" ? Statement::Kind::leave_loop : Statement::Kind::next_turn;
    } else if (tag == "generation") {
      // The answers are found without these marks, which most templates lack.
      end_tag();
      result.kind = Statement::Kind::branch;
      result.expressions = {{.value = true}};
      result.body = block({"endgeneration"});
      next();
    } else {
      throw error(Code::unsupported, "line {}: the tag '{}' is not supported here", result.line, tag);
    }
    end_tag();
    return result;
  }

  Statement branch() {
    const Nesting nesting(*this);
    Statement result{.kind = Statement::Kind::branch, .line = peek().line, .expressions = {expression()}};
    end_tag();
    result.body = block({"elif", "else", "endif"});
    if (accept("elif")) {
      result.otherwise.push_back(branch());
    } else {
      read_ending(result, "endif");
    }
    return result;
  }

  Statement loop() {
    Statement result{
        .kind = Statement::Kind::loop, .line = peek().line, .names = {expect(Token::Kind::name)}};
    while (accept(",")) result.names.push_back(expect(Token::Kind::name));
    expect("in");
    result.expressions = {binary(0)};
    if (accept("if")) result.expressions.push_back(expression());
    end_tag();
    result.body = block({"else", "endfor"});
    read_ending(result, "endfor");
    return result;
  }

  void read_ending(Statement& statement, const std::string& closing) {
    if (accept("else")) {
      end_tag();
      statement.otherwise = block({closing});
    }
    closing_tag(closing);
  }

  Expression made(Kind kind, std::string name, std::vector<Expression> operands) const {
    Expression result{.kind = kind, .name = std::move(name), .operands = std::move(operands)};
    for (const Expression& operand : result.operands)
      result.depth = std::max(result.depth, operand.depth + 1);
    if (result.depth > kDeepest) throw fault("an expression is too long");
    return result;
  }

  Expression expression() {
    const Nesting nesting(*this);
    Expression result = binary(0);
    if (!accept("if")) return result;
    const Expression condition = binary(0);
    return made(Kind::conditional, "", {condition, result, accept("else") ? expression() : Expression{}});
  }

  /// The operators of this level, and all that bind more tightly.
  Expression binary(size_t level) {
    static const std::vector<Names> levels = {{"or"},     {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in"},
                                              {"+", "-"}, {"~"},   {"*", "/", "//", "%"}};
    constexpr size_t kComparisons = 2;
    if (level == levels.size()) return filtered(unary());
    if (level == kComparisons && accept("not")) {
      const Nesting nesting(*this);
      return made(Kind::operation, "not", {binary(level)});
    }
    Expression left = binary(level + 1);
    for (bool is_first = true;; is_first = false) {
      const bool is_negated = level == kComparisons && sees("in", 1) && accept("not");
      if (std::ranges::none_of(levels[level], [&](const std::string& sign) { return sees(sign); }))
        return left;
      if (level == kComparisons && !is_first)
        throw error(Code::unsupported, "line {}: a chain of comparisons is not supported", peek().line);
      const std::string sign = next().text;
      left = made(Kind::operation, sign, {left, binary(level + 1)});
      if (is_negated) left = made(Kind::operation, "not", {left});
    }
  }

  Expression unary() {
    const Nesting nesting(*this);
    if (accept("-")) return made(Kind::operation, "-", {{.value = int64_t{0}}, unary()});
    Expression result = primary();
    while (sees(".") || sees("[")) result = next().text == "." ? member(result) : subscript(result);
    return result;
  }

  Expression filtered(Expression subject) {
    while (sees("|") || sees("is")) {
      const bool is_test = next().text == "is";
      const bool is_negated = is_test && accept("not");
      const std::string name = expect(Token::Kind::name);
      std::vector<Expression> operands = {subject};
      if (accept("(")) {
        read_items(")", operands);
      } else if (is_test && (peek().kind == Token::Kind::string || peek().kind == Token::Kind::number)) {
        operands.push_back(primary());
      }
      subject = made(is_test ? Kind::test : Kind::filter, name, operands);
      if (is_negated) subject = made(Kind::operation, "not", {subject});
    }
    return subject;
  }

  Expression member(const Expression& object) {
    if (peek().kind == Token::Kind::number) return made(Kind::item, "", {object, primary()});
    const std::string name = expect(Token::Kind::name);
    if (!accept("(")) return made(Kind::item, "", {object, {.value = name}});
    std::vector<Expression> operands = {object};
    read_items(")", operands);
    return made(Kind::method, name, operands);
  }

  Expression subscript(const Expression& object) {
    const auto bound = [&] { return sees(":") || sees("]") ? Expression{.value = nullptr} : expression(); };
    std::vector<Expression> operands = {object, bound()};
    while (operands.size() < 4 && accept(":")) operands.push_back(bound());
    expect("]");
    if (operands.size() == 2) return made(Kind::item, "", operands);
    operands.resize(4, {.value = nullptr});
    return made(Kind::slice, "", operands);
  }

  void read_items(std::string_view closing, std::vector<Expression>& items) {
    while (!accept(closing)) {
      std::string keyword;
      if (sees("=", 1)) {
        keyword = expect(Token::Kind::name);
        next();
      }
      items.push_back(expression());
      items.back().keyword = keyword;
      if (closing == "}") {
        expect(":");
        items.push_back(expression());
      }
      if (!sees(closing)) expect(",");
    }
  }

  Expression number() {
    const std::string text = next().text;
    double value = 0;
    if (real_from_chars(text.data(), text.data() + text.size(), value).ec != std::errc() || value > 0x1p53)
      throw fault("a number is too large");
    if (text.find('.') != std::string::npos) return {.value = value};
    return {.value = static_cast<int64_t>(value)};
  }

  Expression primary() {
    if (peek().kind == Token::Kind::number) return number();
    if (peek().kind == Token::Kind::string) {
      std::string text;
      while (peek().kind == Token::Kind::string) text += next().text;
      return {.value = text};
    }
    std::vector<Expression> items;
    if (sees("[") || sees("{")) {
      const bool is_list = next().text == "[";
      read_items(is_list ? "]" : "}", items);
      return made(is_list ? Kind::list : Kind::dict, "", items);
    }
    if (accept("(")) {
      items.push_back(expression());
      if (accept(")")) return items[0];
      expect(",");
      read_items(")", items);
      return made(Kind::list, "", items);
    }
    const std::string name = expect(Token::Kind::name);
    if (name == "true" || name == "True") return {.value = true};
    if (name == "false" || name == "False") return {.value = false};
    if (name == "none" || name == "None") return {.value = nullptr};
    if (!accept("(")) return {.kind = Kind::variable, .name = name};
    read_items(")", items);
    return made(Kind::function, name, items);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Template parse(std::string_view source) {
  constexpr size_t kLongestBytes = 256 << 10;
  if (source.size() > kLongestBytes) throw error(Code::limit, "it is longer than 256 KiB");
  return Parser(source).block({});
}

}  // namespace baton::jinja
