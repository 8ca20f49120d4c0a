// Text, tokens, archives, CIFAR records, and arrays that stay on disk.
#include <zip.h>
#include "baton/engine/data/arrays/array_file.h"
#include "support/data_files.h"

namespace baton::test {
namespace {

using ::testing::ElementsAre;

class DataSources : public ::testing::Test {
 protected:
  void write_npz(const std::string& name, const TensorMap& arrays, int method) {
    zip_t* archive = zip_open((scratch / name).c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [member, values] : arrays) {
      const std::filesystem::path file = scratch / (member + ".member");
      write_npy(file, values);
      const zip_int64_t index =
          zip_file_add(archive, (member + ".npy").c_str(), zip_source_file(archive, file.c_str(), 0, 0), 0);
      zip_set_file_compression(archive, index, method, 0);
    }
    zip_close(archive);
  }

  Scratch scratch;
};

TEST_F(DataSources, TextIsCutIntoSequencesWhoseLabelsAreShifted) {
  scratch.write("t.txt", "abéb\r\nab");
  const ReadData bytes(scratch, "train: {text: t.txt, sequence_length: 4}");
  EXPECT_THAT(values_of(bytes.all("label")), ElementsAre('b', 0xC3, 0xA9, 'b', '\r', '\n', 'a', 'b'));
  const std::string block = "train: {text: t.txt, unit: characters, sequence_length: 3}\n";
  const ReadData characters(scratch, block);
  EXPECT_THAT(characters.field("input").encoding.names, ElementsAre("\n", "a", "b", "é"));
  EXPECT_THAT(values_of(characters.all("input")), ElementsAre(1, 2, 3, 2, 0, 1));
  EXPECT_THAT(values_of(characters.all("label")), ElementsAre(2, 3, 2, 0, 1, 2));
  scratch.write("test.txt", "ab\nabz");
  EXPECT_THAT(error_of([&] { ReadData(scratch, block + "test: {text: test.txt, sequence_length: 3}"); }),
              HasSubstr("test.txt, line 2: the character 'z' is none"));
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {text: t.txt, sequence_length: 9}"); }),
              HasSubstr("has 9 tokens"));
}

TEST_F(DataSources, ArraysGiveTheSameFromArchivesAndFromDisk) {
  const TensorMap arrays = {{"input", random_floats({7, 3})}, {"ids", random_labels({7}, 50)}};
  write_npz("stored.npz", arrays, ZIP_CM_STORE);
  write_npz("packed.npz", arrays, ZIP_CM_DEFLATE);
  for (const std::string file : {"stored.npz", "packed.npz"}) {
    for (const std::string memory : {"1", "1MiB"}) {
      const ReadData data(
          scratch,
          fmt::format("in_memory: {1}\ntrain: {{arrays: {{input: {0}, label: '{0}:ids'}}}}", file, memory));
      EXPECT_EQ(data.field("input").values.defined(), memory != "1" || file == "packed.npz");
      EXPECT_TRUE(same_bits({{"input", data.all("input")}, {"ids", data.all("label")}}, arrays));
      const ReadData tokens(
          scratch,
          fmt::format("in_memory: {1}\ntrain: {{tokens: '{0}:ids', sequence_length: 3}}", file, memory));
      EXPECT_EQ(values_of(tokens.all("label")), values_of(arrays.at("ids").rows(1, 6)));
    }
  }
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {arrays: {label: packed.npz}}"); }),
              HasSubstr("has no array 'label', but 'ids', 'input'"));
  std::string damaged = scratch.read("stored.npz");
  damaged[damaged.find("NUMPY") + 130] ^= 1;
  scratch.write("damaged.npz", damaged);
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {arrays: {ids: damaged.npz}}"); }),
              HasSubstr("is damaged"));
}

TEST_F(DataSources, AnArchiveInTheFormatForHugeFilesIsRead) {
  const Tensor values = random_floats({3, 2});
  write_npy(scratch / "x.npy", values);
  zip_t* archive = zip_open((scratch / "x.npz").c_str(), ZIP_CREATE, nullptr);
  // Past 65,535 members, only the zip64 records can count them.
  for (int member = 0; member < 1 << 16; ++member) zip_dir_add(archive, std::to_string(member).c_str(), 0);
  zip_file_add(archive, "input.npy", zip_source_file(archive, (scratch / "x.npy").c_str(), 0, 0), 0);
  ASSERT_EQ(zip_close(archive), 0);
  EXPECT_TRUE(is_close(ReadData(scratch, "train: {arrays: {input: x.npz}}").all("input"), values, 0));
}

TEST_F(DataSources, ATestTextIsInTheEncodingOfTheTrainingText) {
  scratch.write("t.txt", "\xEA\xEE\xF2");
  const ReadData data(scratch,
                      "train: {text: t.txt, unit: characters, sequence_length: 2, encoding: windows-1251}\n"
                      "test: {text: t.txt, sequence_length: 2}");
  EXPECT_THAT(data.field("input", kTest).encoding.names, ElementsAre("к", "о", "т"));
  EXPECT_EQ(data.warnings, "");
}

TEST_F(DataSources, ArraysMayHaveTheirChannelsLast) {
  write_npy(scratch / "x.npy", Tensor::floats({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(is_close(ReadData(scratch, "train: {arrays: {input: x.npy}, channels: last}").all("input"),
                       Tensor::floats({1, 3, 1, 2}, {1, 4, 2, 5, 3, 6}), 0));
}

TEST_F(DataSources, CifarRecordsBecomePicturesWithTheirLabels) {
  const std::string picture = std::string(1024, 1) + std::string(1024, 2) + std::string(1024, 3);
  scratch.write("a.bin", "\1" + picture);
  scratch.write("b.bin", "\2" + picture);
  scratch.write("batches.meta.txt", "one\ntwo\nthree\n\n");
  const ReadData ten(scratch, "train: {cifar10: [a.bin, b.bin]}");
  EXPECT_THAT(values_of(ten.all("label")), ElementsAre(1, 2));
  EXPECT_THAT(ten.field("label").encoding.names, ElementsAre("one", "two", "three"));
  EXPECT_EQ(ten.all("input").at(3072 + 2048), 3);
  scratch.write("c.bin", "\x13\x63" + picture);
  EXPECT_EQ(ReadData(scratch, "train: {cifar100: c.bin}").all("label").at(0), 99);
  EXPECT_EQ(ReadData(scratch, "train: {cifar100: c.bin, label: coarse}").all("label").at(0), 19);
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {cifar10: c.bin}"); }),
              HasSubstr("no whole number of 3073-byte records"));
}

}  // namespace

}  // namespace baton::test
