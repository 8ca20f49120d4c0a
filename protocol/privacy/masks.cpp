#include "baton/protocol/privacy/masks.h"

#include <sodium.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "baton/engine/base/error.h"

namespace baton {

void Masks::apply(std::string_view name, std::int64_t first, std::span<std::uint32_t> words) const {
  BATON_CHECK(first % kBlockWords == 0 && std::ssize(words) <= kBlockWords);
  const auto nonce = std::bit_cast<std::array<unsigned char, crypto_stream_chacha20_NONCEBYTES>>(first);
  std::vector<std::uint32_t> mask(words.size());
  for (const Stream& stream : streams_) {
    crypto_stream_chacha20(reinterpret_cast<unsigned char*>(mask.data()), words.size_bytes(), nonce.data(),
                           stream.seed.derive(name).bytes.data());
    if (stream.is_subtracted) {
      std::ranges::transform(words, mask, words.begin(), std::minus{});
    } else {
      std::ranges::transform(words, mask, words.begin(), std::plus{});
    }
  }
}

// No tensor has the empty name.
void Masks::apply_to_numbers(std::span<std::uint32_t> words) const {
  for (std::int64_t first = 0; first < std::ssize(words); first += kBlockWords)
    apply("", first, words.subspan(first, std::min<std::int64_t>(kBlockWords, std::ssize(words) - first)));
}

std::string Masks::hide(std::span<const WideNumber> numbers) const {
  std::vector<std::uint32_t> words = {1};
  for (const WideNumber& number : numbers)
    words.insert(words.end(), number.words().begin(), number.words().end());
  apply_to_numbers(words);
  return {reinterpret_cast<const char*>(words.data()), hidden_bytes(numbers.size())};
}

std::vector<WideNumber> Masks::uncover(std::span<const std::string> hidden) const {
  const size_t count = hidden[0].size() / sizeof(WideNumber);
  std::vector<std::uint32_t> sums(hidden_bytes(count) / sizeof(std::uint32_t));
  std::vector<std::uint32_t> words(sums.size());
  for (const std::string& bytes : hidden) {
    if (bytes.size() != hidden_bytes(count))
      throw error(Code::protocol, "the clients' masked numbers differ in length");
    std::memcpy(words.data(), bytes.data(), bytes.size());
    std::ranges::transform(sums, words, sums.begin(), std::plus{});
  }
  apply_to_numbers(sums);
  if (sums[0] != hidden.size())
    throw error(Code::protocol,
                "the masks of a secure sum have not cancelled, so a client has sent a wrong part");
  std::vector<WideNumber> numbers;
  for (size_t at = 1; at < sums.size(); at += WideNumber::kWords)
    numbers.emplace_back(std::span(sums).subspan(at));
  return numbers;
}

}  // namespace baton
