#include "baton/orchestrator/launch/invitation_file.h"

#include <nlohmann/json.hpp>

#include "baton/engine/formats/file.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/platform/file_lock.h"
#include "baton/protocol/transport/keys.h"

namespace baton {
namespace {

constexpr int kInvitationsVersion = 1;
constexpr const char* kInvitationsFile = "invitations.json";

using SecretBytes = std::array<unsigned char, Token::kSecretBytes>;

std::string secret_from(const nlohmann::ordered_json& json) {
  const auto bytes = json.get<SecretBytes>();
  return {bytes.begin(), bytes.end()};
}

std::vector<unsigned char> bytes_of_secret(const std::string& secret) {
  return {secret.begin(), secret.end()};
}

/// Under a lock, so that two commands at once lose no change.
void change_entry(const std::filesystem::path& identity, const std::string& device,
                  const std::function<void(Invitations::Entry&)>& change) {
  const FileLock lock(identity / "invitations.lock");
  if (!lock.acquired())
    throw error(Code::usage, "another command is changing this run's invitations").hint("try again");
  Invitations invitations = read_invitations(identity);
  change(invitations.entries[device]);
  ++invitations.serial;
  write_invitations(identity, invitations);
}

}  // namespace

Invitations read_invitations(const std::filesystem::path& identity) {
  const std::filesystem::path file = identity / kInvitationsFile;
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return {};
  try {
    const nlohmann::ordered_json json = read_json_file(file);
    if (json.at("version") != kInvitationsVersion)
      throw error(Code::unsupported, "{} has format version {}, and this Baton reads version {}",
                  file.string(), json["version"].dump(), kInvitationsVersion);
    Invitations invitations{.serial = json.at("serial")};
    for (const auto& [device, stored] : json.at("devices").items()) {
      Invitations::Entry& entry = invitations.entries[device];
      if (stored.contains("secret")) entry.secret = secret_from(stored["secret"]);
      for (const auto& secret : stored.at("revoked")) entry.revoked.push_back(secret_from(secret));
    }
    return invitations;
  } catch (const nlohmann::ordered_json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", file.string(), failure.what());
  }
}

void write_invitations(const std::filesystem::path& identity, const Invitations& invitations) {
  nlohmann::ordered_json json = {{"version", kInvitationsVersion}, {"serial", invitations.serial}};
  for (const auto& [device, entry] : invitations.entries) {
    nlohmann::ordered_json& stored = json["devices"][device] = {{"revoked", nlohmann::ordered_json::array()}};
    if (entry.secret) stored["secret"] = bytes_of_secret(*entry.secret);
    for (const std::string& secret : entry.revoked) stored["revoked"].push_back(bytes_of_secret(secret));
  }
  write_text_file(identity / kInvitationsFile, json.dump() + "\n", Readers::owner);
}

std::string invite(const std::filesystem::path& identity, const std::string& device) {
  std::string secret;
  change_entry(identity, device, [&](Invitations::Entry& entry) {
    secret = entry.secret.value_or(random_bytes(Token::kSecretBytes));
    entry.secret = secret;
  });
  return secret;
}

void revoke(const std::filesystem::path& identity, const std::string& device) {
  change_entry(identity, device, [](Invitations::Entry& entry) {
    if (entry.secret) entry.revoked.push_back(*entry.secret);
    entry.secret.reset();
  });
}

}  // namespace baton
