#include "baton/protocol/transport/keys.h"

#include <sodium.h>

#include <sstream>

#include <cstring>
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr size_t kChecksumBytes = 4;
constexpr std::string_view kTokenPrefix = "baton1-";
constexpr std::string_view kKeyFileHeader = "baton-key-1";
constexpr int kBase64 = sodium_base64_VARIANT_URLSAFE_NO_PADDING;

void start_sodium() {
  static const bool started = sodium_init() >= 0;
  BATON_CHECK(started);
}

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }
const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Five letters for each four bytes. libzmq has these two, but a browser's agent has no libzmq.
constexpr std::string_view kZ85 =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";

std::string to_z85(std::string_view raw) {
  std::string letters(kKeyLetters, ' ');
  for (size_t group = 0; group < kKeyBytes / 4; ++group) {
    uint32_t value = 0;
    for (const unsigned char byte : raw.substr(4 * group, 4)) value = (value << 8U) | byte;
    for (size_t place = 5; place-- > 0; value /= kZ85.size())
      letters[(5 * group) + place] = kZ85[value % kZ85.size()];
  }
  return letters;
}

std::string from_z85(const std::string& letters) {
  if (letters.size() != kKeyLetters || letters.find_first_not_of(kZ85) != std::string::npos)
    throw error(Code::token, "a key is malformed");
  std::string raw;
  for (size_t first = 0; first < kKeyLetters; first += 5) {
    uint64_t value = 0;
    for (const char letter : letters.substr(first, 5)) value = (value * kZ85.size()) + kZ85.find(letter);
    if (value > UINT32_MAX) throw error(Code::token, "a key is malformed");
    for (const unsigned shift : {24U, 16U, 8U, 0U}) raw += static_cast<char>(value >> shift);
  }
  return raw;
}

KeyPair from_secret(std::string secret) {
  std::string raw(kKeyBytes, '\0');
  crypto_scalarmult_base(bytes_of(raw), bytes_of(secret));
  return {to_z85(raw), to_z85(secret)};
}

std::string checksum(std::string_view content) {
  std::string hash(crypto_generichash_BYTES_MIN, '\0');
  crypto_generichash(bytes_of(hash), hash.size(), bytes_of(content), content.size(), nullptr, 0);
  return hash.substr(0, kChecksumBytes);
}

}  // namespace

std::uint64_t KeyPair::derive(std::string_view purpose) const {
  std::array<std::uint64_t, crypto_generichash_BYTES_MIN / sizeof(std::uint64_t)> digest{};
  crypto_generichash(reinterpret_cast<unsigned char*>(digest.data()), sizeof(digest),
                     reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(),
                     reinterpret_cast<const unsigned char*>(secret_key.data()), secret_key.size());
  return digest[0];
}

std::string random_bytes(size_t count) {
  start_sodium();
  std::string bytes(count, '\0');
  randombytes_buf(bytes.data(), count);
  return bytes;
}

bool same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

KeyPair KeyPair::generate() { return from_secret(random_bytes(kKeyBytes)); }

void KeyPair::save(const std::filesystem::path& file) const {
  write_text_file(file, fmt::format("{}\n{}\n", kKeyFileHeader, secret_key), Readers::owner);
}

uint64_t random_number() {
  uint64_t number = 0;
  std::memcpy(&number, random_bytes(sizeof(number)).data(), sizeof(number));
  return number;
}

KeyPair KeyPair::load_or_create(const std::filesystem::path& file) {
  start_sodium();
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) generate().save(file);
  std::istringstream content(read_text_file(file, 1024));
  std::string header;
  std::string secret;
  content >> header >> secret;
  if (header != kKeyFileHeader || secret.size() != kKeyLetters) {
    throw error(Code::token, "{} is no key file of version '{}'", file.string(), kKeyFileHeader)
        .hint("delete it to get a new identity");
  }
  return from_secret(from_z85(secret));
}

std::string Token::text() const {
  start_sodium();
  std::string raw = from_z85(orchestrator_key) + secret + address.text();
  raw += checksum(raw);
  std::string letters(sodium_base64_encoded_len(raw.size(), kBase64), '\0');
  sodium_bin2base64(letters.data(), letters.size(), bytes_of(raw), raw.size(), kBase64);
  letters.pop_back();
  return std::string(kTokenPrefix) + letters;
}

Token Token::parse(std::string_view text) {
  start_sodium();
  constexpr const char* kSpace = " \t\r\n";
  const auto malformed = [](std::string_view why) {
    return error(Code::token, "the join token {}", why)
        .hint("copy the whole of 'join-token' from the run folder, or pass it as @FILE");
  };
  const size_t start = text.find(kTokenPrefix);
  if (start == std::string_view::npos) throw malformed(fmt::format("does not start with '{}'", kTokenPrefix));
  text.remove_prefix(start + kTokenPrefix.size());
  std::string raw(text.size(), '\0');
  size_t length = 0;
  const bool decoded = sodium_base642bin(bytes_of(raw), raw.size(), text.data(), text.size(), kSpace, &length,
                                         nullptr, kBase64) == 0;
  constexpr size_t kFixedBytes = kKeyBytes + kSecretBytes;
  if (!decoded || length <= kFixedBytes + kChecksumBytes ||
      checksum(raw.substr(0, length - kChecksumBytes)) !=
          raw.substr(length - kChecksumBytes, kChecksumBytes)) {
    throw malformed("is cut short or mistyped");
  }
  return {Address::parse(raw.substr(kFixedBytes, length - kFixedBytes - kChecksumBytes)), to_z85(raw),
          raw.substr(kKeyBytes, kSecretBytes)};
}

Seal::Seal(const KeyPair& own, const std::string& peer_key) {
  start_sodium();
  std::string theirs = from_z85(peer_key);
  std::string ours = from_z85(own.secret_key);
  if (crypto_box_beforenm(shared_.data(), bytes_of(theirs), bytes_of(ours)) != 0)
    throw error(Code::token, "a peer's key is unsafe");
}

std::string Seal::close(std::string_view plain) const {
  const std::string nonce = random_bytes(crypto_box_NONCEBYTES);
  return nonce + close(plain, nonce);
}

std::optional<std::string> Seal::open(std::string_view sealed) const {
  if (sealed.size() < crypto_box_NONCEBYTES) return std::nullopt;
  return open(sealed.substr(crypto_box_NONCEBYTES), sealed.substr(0, crypto_box_NONCEBYTES));
}

std::string Seal::close(std::string_view plain, std::string_view nonce) const {
  BATON_CHECK(nonce.size() == crypto_box_NONCEBYTES);
  std::string sealed(crypto_box_MACBYTES + plain.size(), '\0');
  BATON_CHECK(crypto_box_easy_afternm(bytes_of(sealed), bytes_of(plain), plain.size(), bytes_of(nonce),
                                      shared_.data()) == 0);
  return sealed;
}

std::optional<std::string> Seal::open(std::string_view sealed, std::string_view nonce) const {
  BATON_CHECK(nonce.size() == crypto_box_NONCEBYTES);
  if (sealed.size() < crypto_box_MACBYTES) return std::nullopt;
  std::string plain(sealed.size() - crypto_box_MACBYTES, '\0');
  if (crypto_box_open_easy_afternm(bytes_of(plain), bytes_of(sealed), sealed.size(), bytes_of(nonce),
                                   shared_.data()) != 0)
    return std::nullopt;
  return plain;
}

}  // namespace baton
