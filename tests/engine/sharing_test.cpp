// Packed tensors, and the partition of a data set among clients.
#include <cmath>
#include <set>
#include "baton/engine/formats/packing.h"
#include "baton/engine/formats/sample_changes.h"
#include "baton/engine/samples/partition.h"
#include "support/checks.h"

namespace baton::test {
namespace {

using Kind = Packing::Kind;

Tensor round_trip(const Tensor& values, const Packing& packing) {
  return unpack(pack(values, packing), values.type());
}

TEST(Packing, EachFormHasItsSizeAndItsPrecision) {
  const Tensor values = random_floats({7, 101});
  for (const auto& [kind, bytes, tolerance] : {std::tuple{Kind::fp32, 2828, 0.0},
                                               {Kind::fp16, 1418, 0x1p-11},
                                               {Kind::bf16, 1418, 0x1p-8},
                                               {Kind::int8, 759, 0.02},
                                               {Kind::int4, 406, 0.35}}) {
    EXPECT_EQ(pack(values, {kind}).bytes().size(), bytes);
    EXPECT_EQ(Packing{kind}.bytes_of(values.type()), bytes);
    EXPECT_TRUE(is_close(round_trip(values, {kind}), values, tolerance)) << Packing{kind}.name();
  }
}

TEST(Packing, Int8ScalesEachBlockByItself) {
  std::vector<float> values(192, 1e-6F);
  std::fill_n(values.begin(), 64, -1e6F);
  std::fill_n(values.begin() + 128, 64, 0);
  const Tensor back = round_trip(Tensor::floats({192}, values), {Kind::int8});
  for (const int64_t i : {0, 64, 128}) EXPECT_FLOAT_EQ(back.values<float>()[i], values[i]);
}

TEST(Packing, Int4HasSixteenLevelsAboveZeroOrSevenOnEachSide) {
  std::vector<float> values(129);
  for (size_t i = 0; i < 64; ++i) {
    values[i] = static_cast<float>(i % 16) / 4;
    values[64 + i] = (static_cast<float>(i % 15) - 7) * 8;
  }
  values.back() = 15;
  const Tensor exact = Tensor::floats({129}, values);
  EXPECT_TRUE(is_close(round_trip(exact, {Kind::int4}), exact, 0));
}

/// The two ends of a link.
struct ChangeLink {
  explicit ChangeLink(int64_t bytes) : sender(bytes), receiver(bytes) {}
  Tensor cross(const Tensor& values, const Ints& samples) {
    return receiver.decode(sender.encode({}, values, samples, {Kind::int4}), values.type(), samples);
  }
  SampleChanges sender;
  SampleChanges receiver;
};

TEST(SampleChanges, ASampleThatHardlyChangesArrivesEverMoreExactlyInAnyOrder) {
  const Tensor values = random_floats({2, 64});
  const Tensor swapped(values.type());
  for (const int64_t row : {0, 1}) swapped.rows(row, 1).assign(values.rows(1 - row, 1));
  ChangeLink link(1 << 20);
  EXPECT_TRUE(is_close(link.cross(values, {7, 9}), round_trip(values, {Kind::int4}), 0));
  EXPECT_TRUE(is_close(link.cross(swapped, {9, 7}), swapped, 0.03));
  EXPECT_TRUE(is_close(link.cross(values, {7, 9}), values, 0.003));
  EXPECT_TRUE(is_close(link.cross(swapped, {7, 9}), round_trip(swapped, {Kind::int4}), 0)) << "all is new";
}

TEST(SampleChanges, WithoutRoomASampleGoesAsItIs) {
  const Tensor values = random_floats({2, 64});
  ChangeLink link(SampleChanges::remembered_bytes(64));
  link.cross(values, {0, 1});
  const Tensor again = link.cross(values, {0, 1});
  EXPECT_TRUE(is_close(again.rows(0, 1), values.rows(0, 1), 0.03));
  EXPECT_TRUE(is_close(again.rows(1, 1), round_trip(values, {Kind::int4}).rows(1, 1), 0));
  EXPECT_EQ(link.receiver.used_bytes(), SampleChanges::remembered_bytes(64));
}

TEST(SampleChanges, AFaultIsNotRememberedAndAChangeOfAnUnknownSampleIsRefused) {
  const Tensor values = random_floats({1, 64});
  const Tensor faulty = values.clone();
  faulty.values<float>()[3] = NAN;
  ChangeLink link(1 << 20);
  link.cross(values, {5});
  EXPECT_TRUE(std::isnan(link.cross(faulty, {5}).at(3)));
  EXPECT_TRUE(is_close(link.cross(values, {5}), values, 0.03));
  const Ints sample = {5};
  const Tensor change = link.sender.encode({}, values, sample, {Kind::int4});
  for (const Tensor& bytes : {change, change.rows(0, 4), change.rows(0, 20)})
    EXPECT_THAT(error_of([&] { SampleChanges(1 << 20).decode(bytes, values.type(), sample); }),
                HasSubstr("error[protocol]"));
}

TEST(Packing, SparseFormsKeepTheLargestMagnitudes) {
  const Tensor values = Tensor::floats({10}, {0, 2, -5, 2, 0.5, 2, 0, 0, 0, 0});
  EXPECT_TRUE(is_close(round_trip(values, {Kind::top_k, 0.3}),
                       Tensor::floats({10}, {0, 2, -5, 2, 0, 0, 0, 0, 0, 0}), 0));
  EXPECT_TRUE(is_close(round_trip(values, {Kind::threshold, 2}),
                       Tensor::floats({10}, {0, 2, -5, 2, 0, 2, 0, 0, 0, 0}), 0));
  EXPECT_TRUE(is_close(round_trip(values, {Kind::top_k, 1}), values, 0));
}

TEST(Packing, WhatIsNotFiniteStaysSoAndDamageIsRefused) {
  for (const Packing& packing : {Packing{Kind::fp16},
                                 {Kind::bf16},
                                 {Kind::int8},
                                 {Kind::int4},
                                 {Kind::top_k, 0.01},
                                 {Kind::threshold, 9}}) {
    for (const float bad : {NAN, -INFINITY}) {
      const Tensor values = random_floats({300});
      values.values<float>()[70] = bad;
      EXPECT_FALSE(std::isfinite(round_trip(values, packing).at(70))) << packing.name();
      EXPECT_THAT(error_of([&] {
                    unpack(pack(values, packing), {DType::f32, {50}});
                  }),
                  HasSubstr("error[protocol]"));
    }
  }
}

TEST(Partition, DealsEveryRowOnceAndAlphaSetsHowAlikeTheSharesAre) {
  const Dataset data{{{"label", random_labels({6000}, 10)}}};
  // The mean over the classes of the largest share that one client has of it.
  const auto skew = [&](double alpha) {
    std::vector<Ints> counts(10, Ints(5));
    std::multiset<int64_t> dealt;
    int client = 0;
    for (const Ints& rows : deal_rows(data, {5, alpha, true, 3})) {
      dealt.insert(rows.begin(), rows.end());
      for (const int64_t row : rows) ++counts[data.fields[0].values.values<int64_t>()[row]][client];
      ++client;
    }
    EXPECT_EQ(dealt.size(), 6000);
    EXPECT_EQ(std::set(dealt.begin(), dealt.end()).size(), 6000);
    double sum = 0;
    for (const Ints& own : counts) sum += static_cast<double>(std::ranges::max(own)) / 600;
    return sum / 10;
  };
  EXPECT_NEAR(skew(0), 0.22, 0.03);
  EXPECT_NEAR(skew(1000), 0.21, 0.02);
  EXPECT_NEAR(skew(1), 137.0 / 300, 0.1) << "the harmonic number of 5, over 5";
  EXPECT_GT(skew(0.001), 0.95);
  EXPECT_EQ(deal_rows({{{"input", random_floats({5})}}}, {2}), (std::vector<Ints>{{0, 2, 4}, {1, 3}}));
}

}  // namespace

}  // namespace baton::test
