#include "baton/engine/base/random.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <numeric>
#include "baton/engine/base/philox.h"

namespace baton {
RandomStream::RandomStream(uint64_t seed, std::string_view name, uint64_t round)
    : key_(XXH64(name.data(), name.size(), seed)), round_(round) {}

void RandomStream::words(uint64_t first, std::span<std::uint32_t> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const auto four = Philox{key_, round_}.block((first + done) / 4);
    for (size_t i = (first + done) % 4; i < 4 && done < out.size(); ++i) out[done++] = four[i];
  }
}

double RandomStream::uniform(uint64_t index) const { return Philox{key_, round_}.uniform(index); }

double RandomStream::normal(uint64_t index) const { return Philox{key_, round_}.normal(index); }

Ints RandomStream::permutation(int64_t count) const {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) {
    std::swap(order[i], order[static_cast<size_t>(uniform(i) * static_cast<double>(i + 1))]);
  }
  return order;
}

}  // namespace baton
