#include "baton/orchestrator/launch/identity.h"

#include <sstream>
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/launch/own_host.h"

namespace baton {
namespace {

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string first_line(const std::filesystem::path& file) {
  const std::string text = read_text_file(file, 4096);
  return text.substr(0, text.find('\n'));
}

}  // namespace

RunIdentity::RunIdentity(const std::filesystem::path& run_folder, const std::filesystem::path& token_from)
    : folder_(run_folder / "identity") {
  if (!token_from.empty() && !is_there(token_file())) {
    if (!is_there(token_from / "join-token") || !is_there(token_from / "identity/key"))
      throw error(Code::usage, "{} has no token to take", token_from.string())
          .hint("--token-from names the folder of an earlier run");
    *this = RunIdentity(token_from);
    inherited_ = invitations();
    folder_ = run_folder / "identity";
    lineage_ = fmt::format("{:016x}", random_number());
    return;
  }
  if (is_there(folder_ / "lineage")) lineage_ = first_line(folder_ / "lineage");
  if (is_there(folder_ / "address")) {
    std::istringstream lines(read_text_file(folder_ / "address", 4096));
    std::string listened;
    std::string advertised;
    lines >> listened >> advertised;
    if (!listened.empty()) listened_ = Address::parse(listened);
    if (!advertised.empty()) advertised_ = Address::parse(advertised);
  }
  if (!is_there(token_file()) || !is_there(folder_ / "key")) {
    keys_ = KeyPair::generate();
    secret_ = random_bytes(Token::kSecretBytes);
    return;
  }
  keys_ = KeyPair::load_or_create(folder_ / "key");
  try {
    secret_ = Token::parse(first_line(token_file())).secret;
  } catch (const Error& failure) {
    throw Error(failure.code(), failure.what())
        .within(token_file().string())
        .hint("delete that file, and the run gets a new token");
  }
}

Secret RunIdentity::privacy_secret() const {
  return Secret::from(keys_.secret_key).derive("privacy " + lineage_);
}

Address RunIdentity::listen_address(const std::optional<Address>& stated) const {
  Address address = stated.value_or(listened_.value_or(Address{"127.0.0.1"}));
  if (address.port == 0 && listened_) address.port = listened_->port;
  return address;
}

Address RunIdentity::publish(const Address& listening, const std::optional<Address>& stated) const {
  // Agents that hold the token of an earlier start must still find the run at its address.
  const bool listens_as_before = advertised_ && listened_->text() == listening.text();
  Address advertised = stated.value_or(listens_as_before ? *advertised_ : listening);
  if (advertised.port == 0) advertised.port = listening.port;
  if (advertised.is_wildcard()) advertised.host = own_host(advertised.is_ipv6());
  make_folder(folder_ / "devices");
  keys_.save(folder_ / "key");
  if (!inherited_.entries.empty()) write_invitations(folder_, inherited_);
  if (!lineage_.empty()) write_text_file(folder_ / "lineage", lineage_ + "\n");
  write_text_file(folder_ / "address", listening.text() + "\n" + advertised.text() + "\n");
  write_text_file(token_file(), Token{advertised, keys_.public_key, secret_}.text() + "\n", Readers::owner);
  return advertised;
}

std::string RunIdentity::invite(const std::string& device) const {
  if (!advertised_ || !is_there(token_file()))
    throw error(Code::usage, "the run has no address for a token yet").hint("start it first, or resume it");
  return Token{*advertised_, keys_.public_key, baton::invite(folder_, device)}.text();
}

void RunIdentity::revoke(const std::string& device) const {
  baton::revoke(folder_, device);
  release(device);
}

std::map<std::string, std::string> RunIdentity::bindings() const {
  std::map<std::string, std::string> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_ / "devices", ignored)) {
    if (!entry.path().has_extension()) found[entry.path().filename()] = first_line(entry);
  }
  return found;
}

bool RunIdentity::is_bound(const std::string& device) const { return is_there(folder_ / "devices" / device); }

void RunIdentity::bind(const std::string& device, const std::string& key) const {
  write_text_file(folder_ / "devices" / device, key + "\n");
}

void RunIdentity::release(const std::string& device) const {
  std::error_code failure;
  std::filesystem::remove(folder_ / "devices" / device, failure);
  if (failure) throw error(Code::write, "cannot release '{}': {}", device, failure.message());
}

}  // namespace baton
