#include "baton/engine/base/error.h"

#include <array>
#include <cstdio>

#include "baton/engine/base/current_error.h"

namespace baton {
namespace {

std::string prefix(const SourceLocation& where) {
  if (where.file.empty()) return "";
  if (where.line == 0) return where.file + ": ";
  return fmt::format("{}:{}:{}: ", where.file, where.line, where.column);
}

}  // namespace

std::string_view to_string(Code code) {
  static constexpr std::array kNames = {"usage",    "file",        "syntax",    "key",   "value",   "shape",
                                        "data",     "unsupported", "placement", "limit", "address", "token",
                                        "protocol", "lost",        "diverged",  "write", "internal"};
  static_assert(kNames.size() == static_cast<size_t>(Code::internal) + 1);
  return kNames.at(static_cast<size_t>(code));
}

int exit_status(Code code) { return code <= Code::token ? 2 : 1; }

Error Error::at(const SourceLocation& where) const {
  Error copy = *this;
  if (copy.where_.file.empty()) copy.where_ = where;
  return copy;
}

Error Error::hint(std::string text) const {
  Error copy = *this;
  if (copy.hint_.empty()) copy.hint_ = std::move(text);
  return copy;
}

Error Error::within(std::string_view context) const {
  Error copy = *this;
  copy.message_ = fmt::format("{}: {}", context, message_);
  return copy;
}

std::string Error::render() const {
  std::string text = fmt::format("{}error[{}]: {}", prefix(where_), to_string(code_), message_);
  if (!hint_.empty()) text += "\n  hint: " + hint_;
  return text;
}

std::string Warning::render() const { return fmt::format("{}warning: {}", prefix(where), message); }

int run_reporting_errors(const std::function<int()>& program) noexcept {
  try {
    return program();
  } catch (...) {
    const Error failure = current_error();
    std::fputs((failure.render() + "\n").c_str(), stderr);
    return exit_status(failure.code());
  }
}

void invariant_failed(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  throw error(Code::internal, "invariant `{}` failed at {}:{}", condition, path.substr(path.rfind('/') + 1),
              line)
      .hint("this is a fault in Baton; please report it with the experiment file");
}

}  // namespace baton
