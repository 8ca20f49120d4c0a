// The names under which state is stored in checkpoints and sent in uploads. This is the only place that
// prints and parses their prefixes and suffixes. They are part of the checkpoint format, so they never
// change.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

struct StateKey {
  enum class Kind : uint8_t {
    value,       ///< "NAME": the tensor itself
    residual,    ///< "NAME/residual": what a sparse exchange has not sent of a gradient yet
    change,      ///< "NAME/change": a parameter's gradient, or a statistic's next value
    kept,        ///< "NAME#kept": the checksum of a tensor that stays on its device
    best,        ///< "best#NAME": the weight as it was at the best validation score
    correction,  ///< "NAME/correction": what SCAFFOLD adds to a client's gradient
    masked,      ///< "NAME#masked": a client's change of a parameter, in a secure sum
    server,      ///< "server#NAME": state of the rule that makes a round's weights, with any name and type
  };

  /// A weight, or one of an optimizer's slots, such as "net.fc.weight/momentum".
  std::string name;
  Kind kind = Kind::value;
  /// Set for state that belongs to one client. It is printed last, as "@client".
  std::string client;

  std::string text() const;

  /// `parse(text).text() == text` for any text. An imported weight may have any name, even one that reads
  /// like a key with a client or a suffix, so look the whole text up among the known names first.
  static StateKey parse(std::string_view text);

  bool operator==(const StateKey&) const = default;
};

/// What early stopping has seen so far. It is stored in checkpoints, so that a resumed run decides alike.
inline constexpr const char* kWatchedSteps = "watch#steps";
inline constexpr const char* kWatchedScores = "watch#scores";
/// With sites: a checksum of the data on which those were seen.
inline constexpr const char* kWatchedData = "watch#data";

}  // namespace baton
