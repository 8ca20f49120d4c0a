// The table that spares a picture file a second check.
#include "baton/engine/data/pictures/checked_pictures.h"

#include "baton/engine/base/checksum.h"
#include "support/data_files.h"

namespace baton::test {
namespace {

class CheckedPicturesTest : public ::testing::Test {
 protected:
  CheckedPicturesTest() { write_class_folders(scratch, "pictures", {"a", "b"}, 2); }

  Dataset read(CheckedPictures* checked, const std::string& more = "") const {
    Setting block =
        yaml("{train: {images: pictures}, transforms: [{type: resize, size: [4, 4]}]" + more + "}");
    block.set("root", scratch.path().string());
    std::vector<Warning> warnings;
    return read_data_block(
        block, {.locate = std::identity{}, .warnings = warnings, .checked_pictures = checked}, 1)[kTraining];
  }

  Scratch scratch;
  CheckedPictures table;
};

TEST_F(CheckedPicturesTest, ASavedTableKnowsEveryFileAndChangesNoChecksum) {
  read(&table);
  EXPECT_TRUE(table.has_grown());
  CheckedPictures::save(scratch / "table", table.text());
  CheckedPictures loaded = CheckedPictures::load(scratch / "table");
  EXPECT_EQ(read(&loaded).find("input")->checksum(), read(nullptr).find("input")->checksum());
  EXPECT_FALSE(loaded.has_grown());
  EXPECT_EQ(loaded.find(Checksum().add(scratch.read("pictures/a/1.png")).value()), (Extent{13, 19}));
}

TEST_F(CheckedPicturesTest, OnlyAFileWhoseBytesAreKnownIsNotDecoded) {
  read(&table);
  scratch.write("pictures/a/1.png", "no picture");
  EXPECT_THAT(error_of([&] { read(&table); }), HasSubstr("neither a JPEG nor a PNG"));
  table.note(Checksum().add("no picture").value(), {5, 5});
  EXPECT_EQ(read(&table).samples(), 4);
}

TEST_F(CheckedPicturesTest, TheLimitOnPixelsHoldsForKnownFiles) {
  read(&table);
  EXPECT_THAT(error_of([&] { read(&table, ", max_pixels: 100"); }), HasSubstr("the limit is 100"));
}

TEST_F(CheckedPicturesTest, AMissingDamagedOrNewerFileGivesAnEmptyTable) {
  read(&table);
  EXPECT_TRUE(CheckedPictures::load(scratch / "missing").empty());
  const std::string text = table.text();
  for (size_t at = 0; at < text.size(); ++at) {
    std::string damaged = text;
    damaged[at] ^= 1;
    EXPECT_TRUE(CheckedPictures::load(scratch.write("table", damaged)).empty()) << at;
    EXPECT_TRUE(CheckedPictures::load(scratch.write("table", text.substr(0, at))).empty()) << at;
  }
}

}  // namespace
}  // namespace baton::test
