// Tensors whose values are in files or rules, narrow types, and the spool.
#include <fstream>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/formats/spool.h"
#include "baton/engine/model/initializer.h"
#include "baton/engine/onnx/export.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/platform/control_group.h"
#include "baton/engine/runtime/module.h"
#include "support/checks.h"

namespace baton::test {
namespace {

TEST(References, AnyRunOfBytesIsThatOfTheLoadedTensor) {
  const Tensor drawn = draw({Distribution::Kind::normal, 1}, {301, 333}, 1, "w");
  for (const Tensor& reference :
       {drawn, quantized_view(drawn, DType::q4), widened_view(quantized_view(drawn, DType::q8))}) {
    ASSERT_TRUE(is_reference(reference));
    const Tensor whole = reference.clone();
    EXPECT_EQ(Checksum().add(reference).value(),
              Checksum().add(to_string(whole.type())).add(whole.bytes()).value());
    for (const size_t offset : {size_t{0}, size_t{3}, size_t{1001}, whole.bytes().size() - 777}) {
      std::vector<std::byte> part(777);
      reference.read(offset, part);
      EXPECT_TRUE(std::ranges::equal(part, whole.bytes().subspan(offset, part.size()))) << offset;
    }
  }
}

TEST(References, QuantisingErrsByAtMostHalfAStepOfItsBlock) {
  const Tensor values = random_floats({1000});
  // In q4 the values of the sign that the largest has not are clipped at 7 steps of 8.
  for (const auto& [dtype, share] : {std::pair{DType::q8, 0.51 / 127}, {DType::q4, 1.01 / 8}}) {
    const Tensor back = widened_view(quantized_view(values, dtype)).clone();
    for (int64_t first = 0; first < 1000; first += 32) {
      double largest = 0;
      double worst = 0;
      for (int64_t at = first; at < std::min<int64_t>(first + 32, 1000); ++at) {
        largest = std::max(largest, std::abs(values.at(at)));
        worst = std::max(worst, std::abs(values.at(at) - back.at(at)));
      }
      EXPECT_LE(worst, share * largest);
    }
  }
  EXPECT_EQ((TensorType{DType::q4, {1000}}.bytes()), 32 * 18);
}

TEST(References, AFileKeepsItsNarrowTypeAndGivesTheWidenedBits) {
  const Scratch scratch;
  const Tensor values = random_floats({50, 41});
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Tensor narrow({dtype, values.shape()});
    const Tensor expected(values.type());
    for (int64_t at = 0; at < values.elements(); ++at) {
      const float value = values.values<float>()[at];
      const std::uint16_t bits = narrow.values<std::uint16_t>()[at] =
          dtype == DType::bf16 ? to_bf16(value) : to_fp16(value);
      expected.values<float>()[at] = dtype == DType::bf16 ? from_bf16(bits) : from_fp16(bits);
    }
    write_safetensors(scratch / "w", {{{"w", narrow}}});
    const Tensor opened = open_safetensors(scratch / "w").tensors.at("w");
    EXPECT_EQ(stored_form(opened).type(), narrow.type());
    EXPECT_TRUE(same_bits({{"w", opened.clone()}}, {{"w", expected}}));
  }
}

TEST(References, AFileMayBeReplacedButNotWrittenOver) {
  const Scratch scratch;
  const Tensor values = random_floats({2000});
  write_safetensors(scratch / "w", {{{"w", values}}});
  const Tensor first = open_safetensors(scratch / "w").tensors.at("w");
  write_safetensors(scratch / "w", {{{"w", random_floats({2000}, "other")}}});
  EXPECT_TRUE(is_close(first.clone(), values, 0));

  // A write in the same tick of the file system's clock would not show.
  last_write_time(scratch / "w", last_write_time(scratch / "w") - std::chrono::hours(1));
  const Tensor second = open_safetensors(scratch / "w").tensors.at("w");
  std::fstream(scratch / "w").seekp(1000) << "damage";
  EXPECT_THAT(error_of([&] { second.clone(); }), HasSubstr("was changed while"));
  EXPECT_THAT(error_of([&] {
                write_safetensors(scratch / "copy", {{{"w", second}}});
              }),
              HasSubstr("was changed"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1)
      << "no partial file stays";
}

TEST(References, AnOutlinedModelComputesWhatTheLoadedOneDoes) {
  const Scratch scratch;
  Model model = layers_model("[{type: dense, units: 70}, relu, {type: dense, units: 30}]", {2, 40});
  model.declared["input"] = {.shape = Shape{-1, 40}, .axis_names = {"batch", ""}};
  const TensorMap inputs = {{"input", random_floats({2, 40})}};
  const TensorMap expected = Module(model).forward(inputs, Mode::evaluation);
  for (const size_t most_inline_bytes : {size_t{0}, SIZE_MAX}) {
    export_onnx(model, {{"input", inputs.at("input").type()}}, scratch / "m.onnx", {}, most_inline_bytes);
    const Model outlined = outline_onnx(scratch / "m.onnx").model;
    EXPECT_EQ(referred_bytes(outlined), sizeof(float) * 70 * 70);
    EXPECT_EQ(referred_bytes(import_onnx(scratch / "m.onnx").model), 0U);
    EXPECT_TRUE(same_bits(Module(outlined).forward(inputs, Mode::evaluation), expected));
  }
}

TEST(Spool, WhatPassesItsMemoryGoesToTheDiskAndComesBackTheSame) {
  const Scratch scratch;
  const Spool spool(scratch.path(), 10'000);
  const Tensor values = random_floats({2000});
  Tensor held = spool.copy(values);
  EXPECT_FALSE(is_reference(held));
  const Tensor first = spool.copy(values);
  for (const char* name : {"a", "b"}) {
    const Tensor other = random_floats({2000}, name);
    EXPECT_TRUE(is_close(spool.copy(other).clone(), other, 0));
  }
  ASSERT_TRUE(is_reference(first));
  EXPECT_TRUE(is_close(first.clone(), values, 0));
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
  held = {};
  EXPECT_FALSE(is_reference(spool.copy(values)));
}

TEST(Spool, WithoutADiskItTakesMemoryUpToItsLimitAndThenSaysSo) {
  const Scratch scratch;
  const Spool spool(scratch / "missing", 0);
  spool.limit_overflow(10'000);
  const Tensor held = spool.copy(random_floats({2000}));
  EXPECT_FALSE(is_reference(held));
  EXPECT_THAT(error_of([&] { spool.copy(held); }), AllOf(HasSubstr("no room"), HasSubstr("missing")));
}

TEST(ControlGroups, TheTightestLimitAboveTheProcessCountsInBothVersions) {
  const auto limits_of = [](const std::map<std::string, std::string>& files) {
    const Scratch root;
    for (const auto& [name, text] : files) {
      create_directories((root / name).parent_path());
      root.write(name, text);
    }
    const GroupLimits limits = read_group_limits(root.path());
    return std::pair{limits.memory_bytes.value_or(0), limits.cores.value_or(0)};
  };
  EXPECT_EQ(limits_of({{"proc/self/cgroup", "0::/job/step\n"},
                       {"sys/fs/cgroup/job/memory.max", "1000\n"},
                       {"sys/fs/cgroup/job/cpu.max", "max 100000\n"},
                       {"sys/fs/cgroup/job/step/memory.max", "max\n"},
                       {"sys/fs/cgroup/job/step/cpu.max", "150000 100000\n"},
                       {"sys/fs/cgroup/other/memory.max", "10\n"}}),
            (std::pair<int64_t, double>{1000, 1.5}));
  EXPECT_EQ(limits_of({{"proc/self/cgroup", "5:cpu,cpuacct:/elsewhere\n4:memory:/job\n3:cpuset:/other\n"},
                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
                       {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2000\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            (std::pair<int64_t, double>{2000, 0.5}));
  EXPECT_EQ(limits_of({}), (std::pair<int64_t, double>{0, 0}));
}

}  // namespace
}  // namespace baton::test
