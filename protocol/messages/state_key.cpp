#include "baton/protocol/messages/state_key.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

struct Spelling {
  StateKey::Kind kind;
  std::string_view prefix;
  std::string_view suffix;
};

constexpr std::string_view kKeptSuffix = "#kept";

// The first that matches a text is taken, so the plain value, which matches all, comes last.
constexpr std::array kSpellings = {
    Spelling{StateKey::Kind::server, "server#", ""}, Spelling{StateKey::Kind::correction, "", "/correction"},
    Spelling{StateKey::Kind::kept, "", kKeptSuffix}, Spelling{StateKey::Kind::residual, "", "/residual"},
    Spelling{StateKey::Kind::change, "", "/change"}, Spelling{StateKey::Kind::best, "best#", ""},
    Spelling{StateKey::Kind::masked, "", "#masked"}, Spelling{StateKey::Kind::value, "", ""},
};

constexpr char kClientMark = '@';

/// Where "@client" begins, if anywhere. A device's name holds no '/' or '.', so a mark before the last of
/// those is part of a weight's own name. So is any mark in the name of a checksum, since no client keeps
/// state.
size_t find_client(std::string_view text) {
  if (text.ends_with(kKeptSuffix)) return std::string_view::npos;
  const size_t last_separator = text.find_last_of("/.");
  const size_t mark = text.find(kClientMark, last_separator == std::string_view::npos ? 0 : last_separator);
  const bool has_name_after = mark != std::string_view::npos && mark + 1 < text.size();
  return has_name_after ? mark : std::string_view::npos;
}

}  // namespace

std::string StateKey::text() const {
  const Spelling& spelling = *std::ranges::find(kSpellings, kind, &Spelling::kind);
  std::string printed(spelling.prefix);
  printed.append(name).append(spelling.suffix);
  if (!client.empty()) printed.append(1, kClientMark).append(client);
  return printed;
}

StateKey StateKey::parse(std::string_view text) {
  StateKey key;
  if (const size_t mark = find_client(text); mark != std::string_view::npos) {
    key.client = text.substr(mark + 1);
    text = text.substr(0, mark);
  }
  const Spelling& spelling = *std::ranges::find_if(kSpellings, [&](const Spelling& candidate) {
    return text.starts_with(candidate.prefix) && text.ends_with(candidate.suffix);
  });
  text.remove_prefix(spelling.prefix.size());
  text.remove_suffix(spelling.suffix.size());
  key.name = text;
  key.kind = spelling.kind;
  return key;
}

}  // namespace baton
