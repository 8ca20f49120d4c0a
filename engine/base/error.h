// The one error type for bad input and failed runs, and the invariant check that stays on in release builds.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace baton {

/// A place in a user's file. Lines and columns count from 1; 0 means unknown.
struct SourceLocation {
  std::string file;
  int line = 0;
  int column = 0;
};

/// Stable error codes, listed in docs/commands.md. They cross the wire as numbers: append only.
enum class Code : std::uint8_t {
  usage,
  file,
  syntax,
  key,
  value,
  shape,
  data,
  unsupported,
  placement,
  limit,
  address,
  token,
  protocol,
  lost,
  diverged,
  write,
  internal,
};

std::string_view to_string(Code code);

/// 2 for a code that means bad input or usage, 1 for a run that failed.
int exit_status(Code code);

class Error : public std::exception {
 public:
  Error(Code code, std::string message) : code_(code), message_(std::move(message)) {}

  /// Each returns a changed copy. The innermost place and hint are the most exact, so they are kept.
  [[nodiscard]] Error at(const SourceLocation& where) const;
  [[nodiscard]] Error hint(std::string text) const;
  [[nodiscard]] Error within(std::string_view context) const;

  Code code() const { return code_; }
  const SourceLocation& where() const { return where_; }
  const char* what() const noexcept override { return message_.c_str(); }

  /// `file:line:column: error[code]: what`, then the hint on its own line.
  std::string render() const;

 private:
  Code code_;
  std::string message_;
  SourceLocation where_;
  std::string hint_;
};

/// Something that is legal but probably not meant.
struct Warning {
  SourceLocation where;
  std::string message;

  std::string render() const;
};

template <typename... Args>
[[nodiscard]] Error error(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

/// For a program's main: returns what `program` returns, or prints what it throws and returns the exit status
/// for that.
int run_reporting_errors(const std::function<int()>& program) noexcept;

[[noreturn]] void invariant_failed(const char* condition, const char* file, int line);

}  // namespace baton

#define BATON_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::baton::invariant_failed(#condition, __FILE__, __LINE__))
