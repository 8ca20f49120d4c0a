#include "baton/engine/text/jinja_tokens.h"

#include <algorithm>
#include <charconv>

#include "baton/engine/text/unicode.h"

namespace baton::jinja {
namespace {

constexpr std::string_view kSpaces = " \t\n\r\f\v";
constexpr std::string_view kDigits = "0123456789";

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  Error fault(std::string_view what) const { return error(Code::syntax, "line {}: {}", line_, what); }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) is_at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void read_text() {
    size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0)
      tag = rest_.find('{', tag + 1);
    const bool began_line = is_at_line_start_;
    std::string_view text = take(tag);
    if (rest_.size() > 2 && rest_[2] == '-') {
      text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    } else if (rest_.size() > 2 && rest_[1] != '{' && rest_[2] != '+') {
      const size_t kept = text.find_last_not_of(" \t") + 1;
      if (kept == 0 ? began_line : text[kept - 1] == '\n') text = text.substr(0, kept);
    }
    if (!text.empty()) add(Token::Kind::text, text);
  }

  void read_tag() {
    const char kind = take(2)[1];
    if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
    const std::string closing = {kind == '{' ? '}' : kind, '}'};
    if (kind == '#') {
      const size_t end = rest_.find(closing);
      if (end == std::string_view::npos) throw fault("a comment is not closed");
      take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    } else {
      add(kind == '{' ? Token::Kind::begin_output : Token::Kind::begin_statement, "");
      read_code(closing);
      add(Token::Kind::end_tag, closing);
    }
    const std::string_view end = take(rest_.starts_with(closing) ? 2 : 3);
    if (end[0] == '-') {
      take(rest_.find_first_not_of(kSpaces));
    } else if (kind != '{' && end[0] != '+' && rest_.starts_with('\n')) {
      take(1);
    }
  }

  void read_code(const std::string& closing) {
    for (int open_braces = 0;;) {
      take(rest_.find_first_not_of(kSpaces));
      if (rest_.empty()) throw fault("a tag is not closed");
      const bool has_sign = rest_[0] == '-' || rest_[0] == '+';
      if (open_braces == 0 && rest_.substr(has_sign ? 1 : 0).starts_with(closing)) return;
      if (rest_[0] == '{') ++open_braces;
      if (rest_[0] == '}') --open_braces;
      read_token();
    }
  }

  void read_token() {
    const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (rest_[0] == '\'' || rest_[0] == '"') {
      read_string();
    } else if (size_t end = rest_.find_first_not_of(kDigits); end > 0) {
      const bool has_fraction =
          end < rest_.size() && rest_[end] == '.' && rest_.substr(end + 1, 1).find_first_of(kDigits) == 0;
      add(Token::Kind::number, take(has_fraction ? rest_.find_first_not_of(kDigits, end + 1) : end));
    } else if (is_letter(rest_[0])) {
      add(Token::Kind::name, take(std::ranges::find_if_not(rest_, is_letter) - rest_.begin()));
    } else {
      const std::initializer_list<std::string_view> pairs = {"==", "!=", "<=", ">=", "//", "**"};
      add(Token::Kind::sign, take(std::ranges::count(pairs, rest_.substr(0, 2)) > 0 ? 2 : 1));
    }
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) throw fault("a string is not closed");
      const char character = take(1)[0];
      text += character == '\\' ? read_escape() : std::string(1, character);
    }
    take(1);
    add(Token::Kind::string, text);
  }

  std::string read_escape() {
    const char letter = take(1)[0];
    if (const size_t known = std::string_view("ntrabfv\\'\"").find(letter); known != std::string_view::npos)
      return {"\n\t\r\a\b\f\v\\'\""[known]};
    if (letter == '\n') return "";
    const size_t width = std::string_view("xuU").find(letter);
    if (width == std::string_view::npos) return {'\\', letter};
    const std::string_view digits = take(size_t{2} << width);
    std::uint32_t code = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    if (read.ptr != digits.data() + digits.size() || code > 0x10FFFF)
      throw fault("a string has a bad escape");
    return text::to_utf8(std::u32string(1, code));
  }

  std::string_view rest_;
  int line_ = 1;
  bool is_at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> split_into_tokens(std::string_view source) {
  std::string plain = text::replace_all(text::replace_all(source, "\r\n", "\n"), "\r", "\n");
  // Jinja leaves out the line end that a file ends with.
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain).run();
}

}  // namespace baton::jinja
