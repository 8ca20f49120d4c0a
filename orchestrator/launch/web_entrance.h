// The address at which browsers, and agents that can only speak WebSocket, reach a run; and the links that
// lead there.
#pragma once

#include "baton/orchestrator/experiment/outline.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/protocol/web/web_listener.h"

namespace baton {

/// A link admits its device, so it is as secret as a token.
struct JoinLink {
  std::string url;
  /// Its QR code, as rows of '0' and '1', of which '1' is dark. Empty if the link is too long for one.
  Names code;
};

class WebEntrance {
 public:
  /// Nothing if the run has no browsers and no `web` address. What is not stated is as at the last start of
  /// this run, or of the one whose token it takes, so that a tab finds its stored key again.
  static std::optional<WebEntrance> of_run(const Outline& outline, const std::filesystem::path& folder,
                                           const Listening& listening, const Address& hub);

  /// Throws if it cannot listen, or if the page was not built.
  std::unique_ptr<WebListener> open(const KeyPair& keys);
  /// After open(), and once the identity is published with this address. Gives a link to each browser whose
  /// token is not revoked, and writes it to the run folder.
  std::map<std::string, JoinLink> publish(const Outline& outline, const Address& advertised);
  /// After publish(): what the user should know of it.
  Names remarks() const;

 private:
  std::filesystem::path folder_;
  /// Empty if no browser needs it.
  std::filesystem::path page_folder_;
  WebOptions options_;
  size_t devices_ = 0;
  std::string url_;
};

std::filesystem::path join_link_file(const std::filesystem::path& run_folder, const std::string& device);
/// The stored one, unless its token is revoked.
std::optional<JoinLink> valid_join_link(const std::filesystem::path& run_folder, const std::string& device);
/// Puts this token into the device's stored link, and returns that. Nothing if it has none.
std::optional<JoinLink> renew_join_link(const std::filesystem::path& run_folder, const std::string& device,
                                        const std::string& token);
/// Two rows in each line, for a terminal with a dark background.
Names drawn_code(const Names& code);

}  // namespace baton
