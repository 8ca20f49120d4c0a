// The frozen weights on an agent's disk.
#include "baton/agent/worker/weight_cache.h"

#include "baton/engine/base/checksum.h"
#include "support/checks.h"

namespace baton::test {
namespace {

class CachedWeights : public ::testing::Test {
 protected:
  static Tensor weight(const std::string& name) { return random_floats({2000}, name); }
  static uint64_t checksum(const std::string& name) { return Checksum().add(weight(name)).value(); }
  void keep(const std::string& name) const {
    EXPECT_TRUE(is_close(cache.keep(weight(name), checksum(name)).clone(), weight(name), 0));
  }
  bool has(const std::string& name) const {
    return cache.find(weight(name).type(), checksum(name)).has_value();
  }

  Scratch scratch;
  /// It has room for two.
  WeightCache cache{scratch.path(), 20'000};
};

TEST_F(CachedWeights, ItStaysWithinItsBoundAndKeepsTheNewest) {
  for (const char* name : {"a", "b", "c", "d"}) keep(name);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 2);
  EXPECT_TRUE(has("d"));
}

TEST_F(CachedWeights, ADamagedOrShortFileIsNotFoundUntilItIsKeptAgain) {
  keep("a");
  const std::string file = fmt::format("{:016x}", checksum("a"));
  std::string damaged = scratch.read(file);
  damaged[5000] ^= 1;
  for (const std::string& content : {damaged, damaged.substr(0, 100)}) {
    scratch.write(file, content);
    EXPECT_FALSE(has("a"));
    keep("a");
    EXPECT_TRUE(has("a"));
  }
}

TEST_F(CachedWeights, AWeightThatCannotBeWrittenIsStillUsed) {
  cache = WeightCache(scratch.write("file", "") / "folder", 20'000);
  keep("a");
  EXPECT_FALSE(has("a"));
}

}  // namespace
}  // namespace baton::test
