// The types that stand for names: of parties, of stored state, and of tensors that cross a cut.
#include <gtest/gtest.h>

#include "baton/engine/graph/cut_name.h"
#include "baton/protocol/messages/party.h"
#include "baton/protocol/messages/state_key.h"

namespace baton::test {
namespace {

TEST(Party, TheOrchestratorSortsBeforeEveryDevice) {
  EXPECT_TRUE(Party::orchestrator() < Party::device("!"));
  EXPECT_TRUE(Party::device("a") < Party::device("b"));
  EXPECT_EQ(Party::orchestrator().label(), "(orchestrator)");
  EXPECT_EQ(Party::device("a").label(), "a");
  EXPECT_ANY_THROW(Party::device(""));
  EXPECT_ANY_THROW(Party::orchestrator().name());
}

TEST(StateKey, PrintsAndParsesTheStoredSpellings) {
  using Kind = StateKey::Kind;
  const std::vector<std::pair<std::string, StateKey>> cases = {
      {"net.w", {"net.w"}},
      {"net.w/momentum@c-0", {"net.w/momentum", Kind::value, "c-0"}},
      {"net.w/residual@c-0", {"net.w", Kind::residual, "c-0"}},
      {"net.w/change", {"net.w", Kind::change}},
      {"net.w/momentum#kept", {"net.w/momentum", Kind::kept}},
      {"best#net.w", {"net.w", Kind::best}},
      // An imported weight, and a device, may have these marks in its own name.
      {"net.w@1/momentum", {"net.w@1/momentum"}},
      {"net.w@1/momentum@c#@-0", {"net.w@1/momentum", Kind::value, "c#@-0"}},
      {"net.w@1/change", {"net.w@1", Kind::change}},
      {"net.w@1#kept", {"net.w@1", Kind::kept}}};
  for (const auto& [text, key] : cases) {
    EXPECT_EQ(key.text(), text);
    EXPECT_TRUE(StateKey::parse(text) == key) << text;
  }
}

TEST(StateKey, AnyTextIsPrintedAsItWasParsed) {
  for (const char* text :
       {"", "@", "@@", "w@", "w@x", "#kept", "best#", "best#kept", "best#/change@", kWatchedSteps})
    EXPECT_EQ(StateKey::parse(text).text(), text);
}

TEST(CutName, IsToldFromTheNamesOfFields) {
  EXPECT_TRUE(CutName::parse("error#12") == (CutName{CutName::Kind::error, "12"}));
  EXPECT_TRUE(CutName::parse("error#w#value") == (CutName{CutName::Kind::value, "error#w"}));
  EXPECT_EQ((CutName{CutName::Kind::activation, "3"}).text(), "activation#3");
  EXPECT_FALSE(CutName::parse("activation"));
  EXPECT_FALSE(CutName::parse("room#"));
}

}  // namespace
}  // namespace baton::test
