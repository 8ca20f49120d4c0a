#include "baton/engine/graph/cut_name.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

struct Spelling {
  CutName::Kind kind;
  std::string_view prefix;
  std::string_view suffix;
};

// The first that matches is taken. A weight may have any name, so its suffix is tried before the prefixes.
constexpr std::array kSpellings = {
    Spelling{CutName::Kind::value, "", "#value"},     Spelling{CutName::Kind::activation, "activation#", ""},
    Spelling{CutName::Kind::derived, "derived#", ""}, Spelling{CutName::Kind::error, "error#", ""},
    Spelling{CutName::Kind::weights, "weights#", ""}, Spelling{CutName::Kind::gradient, "gradient#", ""},
    Spelling{CutName::Kind::norms, "norms#", ""},     Spelling{CutName::Kind::partial, "partial#", ""},
    Spelling{CutName::Kind::total, "total#", ""},
};

}  // namespace

std::string CutName::text() const {
  const Spelling& spelling = *std::ranges::find(kSpellings, kind, &Spelling::kind);
  return std::string(spelling.prefix).append(subject).append(spelling.suffix);
}

std::optional<CutName> CutName::parse(std::string_view text) {
  for (const Spelling& spelling : kSpellings) {
    if (!text.starts_with(spelling.prefix) || !text.ends_with(spelling.suffix)) continue;
    text.remove_prefix(spelling.prefix.size());
    text.remove_suffix(spelling.suffix.size());
    return CutName{spelling.kind, std::string(text)};
  }
  return std::nullopt;
}

}  // namespace baton
