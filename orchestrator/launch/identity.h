// What lets agents find a resumed run again with the same token: the orchestrator's key, its secret and its
// address, and the key that each device's name is bound to. They live in the run folder.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include "baton/orchestrator/launch/invitation_file.h"
#include "baton/protocol/privacy/secret.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

/// For browsers, and for agents that dial through WebSockets. Each may be empty.
struct WebOptions {
  std::optional<Address> address;
  /// Under which a proxy shows that address.
  std::string url;
  std::filesystem::path certificate;
  std::filesystem::path certificate_key;

  bool operator==(const WebOptions&) const = default;
};

/// Where agents connect, and how they learn it.
struct Listening {
  std::optional<Address> listen;
  /// The address in the token.
  std::optional<Address> advertise;
  /// An earlier run whose token serves a new one too. Usually empty.
  std::filesystem::path token_from;
  /// The baton-agent that is started on this machine. If it is empty, that is the one beside this program.
  std::filesystem::path agent_program;
  WebOptions web;
};

class RunIdentity {
 public:
  /// Reads what the folder holds, or else what `token_from` does, and makes the rest up. It writes nothing.
  explicit RunIdentity(const std::filesystem::path& run_folder, const std::filesystem::path& token_from = {});

  const KeyPair& keys() const { return keys_; }
  const std::string& secret() const { return secret_; }
  /// Tells apart the runs that share a token. Empty for the run that the token was made for.
  const std::string& lineage() const { return lineage_; }
  /// For sampling and noise. No other run has it, not even one with the same token.
  Secret privacy_secret() const;
  /// Whether the run has listened before.
  bool has_address() const { return listened_.has_value(); }
  /// What is stated, with the run's earlier address for what that leaves open; or else a free loopback port.
  Address listen_address(const std::optional<Address>& stated) const;
  std::filesystem::path token_file() const { return folder_.parent_path() / "join-token"; }

  /// Writes the identity, and the token last, so that an agent that sees the token finds the run ready.
  /// Returns the address in the token: the stated one, the one of an earlier start, or one that other
  /// machines can reach.
  Address publish(const Address& listening, const std::optional<Address>& stated) const;

  Invitations invitations() const { return read_invitations(folder_); }
  /// Returns the token that admits this device alone. The run must have listened.
  std::string invite(const std::string& device) const;
  /// Also frees the device's name, so that its next token works with any key.
  void revoke(const std::string& device) const;

  /// The key that each device's name is bound to.
  std::map<std::string, std::string> bindings() const;
  bool is_bound(const std::string& device) const;
  void bind(const std::string& device, const std::string& key) const;
  void release(const std::string& device) const;

 private:
  std::filesystem::path folder_;
  KeyPair keys_;
  std::string secret_;
  std::string lineage_;
  std::optional<Address> listened_;
  std::optional<Address> advertised_;
  /// Those of the run whose token this one takes.
  Invitations inherited_;
};

}  // namespace baton
