// The readers of users' files.
#include <zlib.h>

#include "baton/engine/base/units.h"
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "support/checks.h"

namespace baton::test {
namespace {

using namespace std::string_literals;

const std::string kIdxPictures = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\x00\x33\x66\xff"s;

std::string npy(const std::string& type, const std::string& shape, const std::string& data,
                bool fortran = false) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type,
                                         fortran ? "True" : "False", shape);
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

class Formats : public ::testing::Test {
 protected:
  Tensor array(const std::string& content) { return read_array(scratch.write("file", content)).values; }
  std::string array_error(const std::string& content) {
    return error_of([&] { array(content); });
  }
  std::string weights_error(const std::string& content) {
    return error_of([&] { read_safetensors(scratch.write("file", content)); });
  }
  std::string gzipped(const std::string& content) {
    gzFile file = gzopen((scratch / "packed").c_str(), "wb");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
    return scratch.read("packed");
  }

  Scratch scratch;
};

TEST_F(Formats, IdxPicturesGetAChannelAxisPlainOrGzipped) {
  const Tensor expected = Tensor::integers({2, 1, 1, 2}, {0, 51, 102, 255}).cast(DType::u8);
  EXPECT_TRUE(is_close(array(kIdxPictures), expected, 0));
  EXPECT_TRUE(is_close(array(gzipped(kIdxPictures)), expected, 0));
  EXPECT_TRUE(read_array(scratch / "file").pictures);
  EXPECT_TRUE(
      is_close(array("\0\0\x0b\x01\0\0\0\x02\xff\xfe\x01\x00"s), Tensor::integers({2}, {-2, 256}), 0));
}

TEST_F(Formats, NpyIsReadInAnyNumericTypeAndOrder) {
  EXPECT_TRUE(is_close(array(npy("<f8", "(1,)", "\0\0\0\0\0\0\xf8\x3f"s)), Tensor::floats({1}, {1.5}), 0));
  EXPECT_TRUE(is_close(array(npy(">f4", "(1,)", "\xc0\x20\0\0"s)), Tensor::floats({1}, {-2.5}), 0));
  EXPECT_TRUE(is_close(array(npy("<f2", "(3,)", "\x00\x3c\x01\x00\x00\xfc"s)),
                       Tensor::floats({3}, {1, 0x1p-24F, -INFINITY}), 0));
  EXPECT_TRUE(is_close(array(npy("<u2", "()", "\xff\xff")), Tensor::integers({}, {65535}), 0));
  EXPECT_TRUE(is_close(array(npy("|i1", "(2, 3)", "\1\4\2\5\3\xff", true)),
                       Tensor::integers({2, 3}, {1, 2, 3, 4, 5, -1}), 0));
  const Tensor values = random_floats({3, 1, 5});
  write_npy(scratch / "written", values);
  EXPECT_TRUE(is_close(read_array(scratch / "written").values, values, 0));
}

TEST_F(Formats, AnArrayCutShortAnywhereIsRefused) {
  for (const std::string& content : {kIdxPictures, gzipped(kIdxPictures), npy("<i2", "(2,)", "abcd")}) {
    for (size_t length = 0; length < content.size(); ++length) {
      EXPECT_THAT(array_error(content.substr(0, length)),
                  AllOf(HasSubstr("error[data]"), HasSubstr("truncated")))
          << length;
    }
  }
}

TEST_F(Formats, OtherBadArraysNameTheirFault) {
  EXPECT_THAT(array_error(kIdxPictures + "x"), HasSubstr("goes on after"));
  EXPECT_THAT(array_error("a,b\n1,2\n"), HasSubstr("neither an IDX nor an NPY"));
  EXPECT_THAT(array_error("PK\3\4"), HasSubstr(".npz"));
  EXPECT_THAT(array_error(npy("<U3", "(1,)", "")), HasSubstr("type '<U3'"));
  EXPECT_THAT(array_error(npy("<f4", "(4000000000, 4000000000)", "")), HasSubstr("error[limit]"));
  EXPECT_THAT(array_error(npy("<f4", "(-1,)", "")), HasSubstr("negative"));
  std::string damaged = gzipped(kIdxPictures);
  damaged[damaged.size() - 6] ^= 1;
  EXPECT_THAT(array_error(damaged), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { read_array(scratch.path()); }), HasSubstr("is a folder"));
}

TEST_F(Formats, SafetensorsKeepEveryKindOfTensor) {
  const Safetensors content{{{"floats", random_floats({2, 3})},
                             {"scalar", Tensor::integers({}, {-7})},
                             {"empty", Tensor::floats({0, 4}, {})},
                             {"mask", Tensor::integers({3}, {1, 0, 1}).cast(DType::boolean)}},
                            {{"key", "value"}}};
  write_safetensors(scratch / "file", content);
  const Safetensors back = read_safetensors(scratch / "file");
  EXPECT_TRUE(same_bits(back.tensors, content.tensors));
  EXPECT_EQ(back.metadata, content.metadata);
  const std::string whole = scratch.read("file");
  for (size_t length = 0; length < whole.size(); ++length)
    EXPECT_THAT(weights_error(whole.substr(0, length)), HasSubstr("truncated"));
}

TEST_F(Formats, HalfPrecisionWeightsLoad) {
  const std::string header =
      R"({"a":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]},"b":{"dtype":"F16","shape":[1],"data_offsets":[2,4]}})";
  EXPECT_TRUE(
      same_bits(read_safetensors(scratch.write("file", safetensors(header, "\xc0\x3f\x00\xc1"s))).tensors,
                {{"a", Tensor::floats({1}, {1.5})}, {"b", Tensor::floats({1}, {-2.5})}}));
}

TEST_F(Formats, BadSafetensorsNameTheirFault) {
  const auto entry = [](const std::string& name, const std::string& offsets) {
    return fmt::format(R"("{}":{{"dtype":"U8","shape":[2],"data_offsets":{}}})", name, offsets);
  };
  EXPECT_THAT(weights_error(safetensors("{" + entry("a", "[0,3]") + "}", "abc")),
              HasSubstr("'a' of U8 [2] needs 2 bytes"));
  EXPECT_THAT(weights_error(safetensors("{" + entry("a", "[0,2]") + "," + entry("b", "[1,3]") + "}", "abc")),
              HasSubstr("'b' starts at byte 1"));
  EXPECT_THAT(weights_error(safetensors("{" + entry("a", "[0,2]") + "," + entry("a", "[0,2]") + "}", "ab")),
              HasSubstr("'a' twice"));
  EXPECT_THAT(weights_error(safetensors("{" + entry("a", "[0,2]") + "}", "abc")), HasSubstr("too long"));
  EXPECT_THAT(weights_error(safetensors("[1]", "")), HasSubstr("malformed"));
  EXPECT_THAT(weights_error(safetensors(std::string(100, '['), "")), HasSubstr("nested too deeply"));
}

TEST(Units, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_number("1_000"), 1000);
  EXPECT_EQ(parse_number("010"), 10);
  EXPECT_EQ(parse_number("+1e-3"), 0.001);
  EXPECT_EQ(parse_number(".5"), 0.5);
  EXPECT_EQ(parse_bytes("256MiB"), 256 << 20);
  EXPECT_EQ(parse_bytes("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_duration_ms("10m"), 600'000);
  EXPECT_EQ(parse_duration_ms("0.25"), 250);
  for (const char* text : {"", "0,5", "1e", "0x10", "nan", "inf", "1e999", "1 2", "_1", "+-1"}) {
    EXPECT_THAT(error_of([&] { parse_number(text); }), HasSubstr("is not a number")) << text;
  }
  EXPECT_THAT(error_of([] { parse_bytes("2 pints"); }), HasSubstr("is not a size"));
  EXPECT_EQ(format_count(-1234567), "-1,234,567");
}

}  // namespace
}  // namespace baton::test
