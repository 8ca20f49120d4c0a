#include <cmath>

#include "baton/agent/worker/sum_member.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/coordinator/sum_attempt.h"
#include "baton/protocol/contracts/masked_survey.h"
#include "baton/protocol/privacy/masked_weights.h"
#include "baton/protocol/privacy/secret_sharing.h"
#include "support/checks.h"

namespace baton::test {
namespace {

using Numbers = std::vector<int>;

TEST(SecretSharing, AnyThresholdOfTheSharesGiveTheSecretAndFewerDoNot) {
  const FieldElement secret = element_from(Secret::from("secret"));
  const auto shares = split_secret(secret, 3, Numbers{0, 1, 5, 300}, Secret::from("chance"));
  EXPECT_EQ(SecretJoiner(Numbers{0, 1, 5}).join(std::span(shares).first(3)), secret);
  EXPECT_EQ(SecretJoiner(Numbers{1, 5, 300}).join(std::span(shares).last(3)), secret);
  EXPECT_NE(SecretJoiner(Numbers{0, 1}).join(std::span(shares).first(2)), secret);
}

TEST(WideNumber, KeepsWhatADoubleWouldRoundAway) {
  EXPECT_EQ(WideNumber().add(1e40).add(-3.25).add(-1e40).value(), -3.25);
  EXPECT_EQ(WideNumber().add_product(1e9 + 1, 1e9 + 1).add(-1e18).value(), 2e9 + 1);
  EXPECT_EQ(WideNumber().add(0x1p-149).value(), 0x1p-149);
  EXPECT_THROW(WideNumber().add(1e68), Error);
  EXPECT_THROW(WideNumber().add(NAN), Error);
}

/// Five clients, of which three must unmask. Client N's words are 10 to the power of N.
class FiveClients : public ::testing::Test {
 protected:
  std::string answer(const SumStep& step) const {
    const std::string name = std::to_string(step.client);
    const SumMember member({.shares = scratch / name, .privacy_secret = Secret::from(name)}, "");
    return member.answer(step, [&](const Masks& masks) {
      return masks.hide(std::array{WideNumber().add(std::pow(10, step.client))});
    });
  }

  /// Those that answer each of the four steps.
  std::optional<SumTranscript> attempt(const std::array<Numbers, 4>& answering) {
    SumAttempt sum({.attempt = ++attempts, .first_step = 1, .threshold = 3}, commitments);
    for (const Numbers& clients : answering) {
      if (&clients != answering.data()) sum.next_step();
      for (const int client : clients) EXPECT_TRUE(sum.take(client, answer(sum.step_for(client))));
    }
    return sum.transcript();
  }

  static double sum_of(const SumTranscript& transcript) {
    return transcript.numbers(transcript.remaining_masks()).at(0).value();
  }

  const Numbers all = {0, 1, 2, 3, 4};
  const Numbers four = {0, 1, 3, 4};
  Scratch scratch;
  Commitments commitments{3};
  uint64_t attempts = 0;
};

TEST_F(FiveClients, OneThatDropsOutBeforeItsWordsIsLeftOut) {
  EXPECT_EQ(sum_of(attempt({four, four, four, four}).value()), 11011);
  EXPECT_EQ(sum_of(attempt({all, four, four, four}).value()), 11011);
  EXPECT_EQ(sum_of(attempt({all, all, four, four}).value()), 11011);
}

TEST_F(FiveClients, ThoseThatDropOutAfterTheirWordsCountDownToTheThreshold) {
  EXPECT_EQ(sum_of(attempt({all, all, all, {1, 2, 4}}).value()), 11111);
  EXPECT_FALSE(attempt({all, all, all, {1, 2}}));
}

TEST_F(FiveClients, AReplayWithoutOneIsRefused) {
  ASSERT_TRUE(attempt({all, all, all, {0, 1, 2}}));
  EXPECT_FALSE(attempt({four, four, four, four}));
  EXPECT_FALSE(commitments.choose(four));
  EXPECT_EQ(commitments.lacking(four), Numbers{2});
  EXPECT_EQ(sum_of(attempt({all, all, all, all}).value()), 11111);
}

TEST_F(FiveClients, AReplayLeavesOutOneThatHadDroppedOut) {
  ASSERT_TRUE(attempt({four, four, four, four}));
  EXPECT_FALSE(attempt({all, all, all, all}));
  EXPECT_EQ(commitments.choose(all), four);
}

TEST_F(FiveClients, WordsThatComeLateStayMaskedThoughTheirClientsKeyIsRevealed) {
  SumTranscript transcript = attempt({all, all, four, four}).value();
  const Masks remaining = transcript.remaining_masks();
  const SumStep late{SumStep::Kind::masked, attempts, 1, 2, 3, transcript.keys};
  transcript.hidden[2] = answer(late);
  EXPECT_THROW(transcript.numbers(remaining), Error);
}

TEST_F(FiveClients, AWrongShareIsAnErrorAndNoWrongSum) {
  SumTranscript transcript = attempt({all, all, all, all}).value();
  transcript.revealed.at(1)[40] ^= 1;
  EXPECT_THROW(sum_of(transcript), Error);
}

TEST_F(FiveClients, AClientRefusesAThresholdOfHalfAndADamagedRecord) {
  const SumParts keys = attempt({four, four, four, four}).value().keys;
  EXPECT_THROW(answer({SumStep::Kind::shares, attempts, 1, 0, 2, keys}), Error);
  EXPECT_EQ(read_text_file(scratch / "0/survivors/1", 100), "baton-survivors-1\n0 1 3 4\n");
  scratch.write("0/survivors/1", "baton-survivors-1\n0 x");
  EXPECT_THROW(answer({.first_step = 1}), Error);
}

TEST(MaskedWeights, AThousandClientsAtTheEndOfTheRangeDoNotOverflow) {
  const TurnWeights turn{.first_parameters = {{"w", Tensor::floats({4}, {100, 0, 0, 1})}},
                         .parameters = {{"w", Tensor::floats({4}, {108, -8, 1e30F, 1.25F})}},
                         .statistics = {{"variance", Tensor::floats({1}, {3e30F})}}};
  const MaskedWeights masked = mask_weights(turn, {.weight = 1e-3}, {}, {});
  MaskedRound round{.weight = 1, .parameters = turn.first_parameters, .statistics = turn.statistics};
  for (int client = 0; client < 1000; ++client) {
    round.changes.push_back(masked.changes);
    round.transcript.hidden[client] = masked.hidden;
  }
  const UnmaskedMean mean = unmask_mean(round, {});
  EXPECT_EQ(mean.clipped_values, 1000);
  const std::array expected = {108.0, -8.0, 8.0, 1.25};
  for (int at = 0; at < 4; ++at) EXPECT_NEAR(mean.weights.at("w").at(at), expected.at(at), 1e-5);
  EXPECT_EQ(mean.weights.at("variance").at(0), 3e30F);
}

TEST(MaskedSurvey, TimesKeepTheirSpreadAndAConstantKeepsItsDeviation) {
  const auto survey_of = [](double time, bool is_reversed) {
    Encoding table{Encoding::Kind::table};
    table.columns = {{.name = "time", .mean = time, .deviation = 5, .count = 3, .squares = 3},
                     {.name = "constant", .mean = 1e-9, .count = 3}};
    if (is_reversed) std::ranges::reverse(table.columns);
    return Preparation{{"input", table}};
  };
  const std::array hidden = {Masks().hide(moments_of(survey_of(1.7e15, false))),
                             Masks().hide(moments_of(survey_of(1.7e15 + 4, true)))};
  Preparation pooled = without_statistics(survey_of(1.7e15, false));
  const std::vector<Column>& columns = pooled.at("input").columns;
  EXPECT_EQ(columns[0].mean + columns[0].squares + columns[0].deviation, 1);
  take_moments(pooled, Masks().uncover(hidden));
  EXPECT_EQ(columns[0].mean, 1.7e15 + 2);
  EXPECT_DOUBLE_EQ(columns[0].deviation, std::sqrt(5));
  EXPECT_DOUBLE_EQ(columns[1].mean, 1e-9);
  EXPECT_EQ(columns[1].deviation, 1);
}

}  // namespace
}  // namespace baton::test
