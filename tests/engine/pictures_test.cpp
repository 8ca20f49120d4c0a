// Pictures: decoding, class folders and transforms.
#include <set>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/samples/render.h"
#include "support/data_files.h"

namespace baton::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Numbers = std::vector<double>;

using namespace std::string_literals;

std::vector<uint8_t> pixels(const std::string& bytes) { return decode_picture(bytes, 100).picture.pixels; }

TEST(Pictures, EveryKindOfPngBecomesRgbOnWhite) {
  EXPECT_THAT(pixels(png_of({1, 1}, 8, 0, "\x40")), ElementsAre(64, 64, 64));
  EXPECT_THAT(pixels(png_of({1, 2}, 1, 0, "\x80")), ElementsAre(255, 255, 255, 0, 0, 0));
  EXPECT_THAT(pixels(png_of({1, 1}, 16, 0, "\x80\x80")), ElementsAre(128, 128, 128));
  EXPECT_THAT(pixels(png_of({1, 1}, 16, 2, "\1\1\2\2\3\3")), ElementsAre(1, 2, 3));
  EXPECT_THAT(pixels(png_of({1, 2}, 8, 6, "\1\2\3\xFF\0\0\0\x80"s)), ElementsAre(1, 2, 3, 127, 127, 127));
  EXPECT_THAT(pixels(png_of({1, 2}, 8, 3, "\1\0"s, {"PLTE\1\2\3\4\5\6", "tRNS\0"s})),
              ElementsAre(4, 5, 6, 255, 255, 255));
}

TEST(Pictures, AJpegIsTurnedByItsOrientation) {
  // Only the top left corner is bright. For each orientation: the corner where it belongs, row by row.
  const Picture stored =
      painted({16, 24}, [](int64_t x, int64_t y, int) { return x < 8 && y < 8 ? 255 : 0; });
  const std::array corners = {0, 1, 3, 2, 0, 1, 3, 2};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Picture upright = decode_picture(jpeg_of(stored, orientation), 1000).picture;
    const auto [height, width] = upright.size;
    EXPECT_EQ(width, orientation < 5 ? 24 : 16);
    for (int corner = 0; corner < 4; ++corner)
      EXPECT_EQ(upright.pixels[3 * ((corner / 2 * (height - 1) * width) + (corner % 2 * (width - 1)))] > 128,
                corner == corners.at(orientation - 1))
          << orientation;
  }
}

TEST(Pictures, AJpegMaySampleItsColoursInAnyWay) {
  const Picture stored = painted({32, 48}, [](int64_t, int64_t, int channel) { return 60 * (channel + 1); });
  for (const Extent sampling : {Extent{4, 1}, Extent{2, 4}, Extent{1, 3}}) {
    const std::vector<uint8_t> decoded = decode_picture(jpeg_of(stored, 1, sampling), 10000).picture.pixels;
    EXPECT_THAT(Numbers(decoded.begin(), decoded.end()),
                Pointwise(DoubleNear(2), Numbers(stored.pixels.begin(), stored.pixels.end())));
  }
}

TEST(Pictures, AJpegThatIsDecodedSmallerShowsTheSamePlaces) {
  // Neither side divides by 8.
  const Picture stored =
      painted({121, 161}, [](int64_t x, int64_t y, int channel) { return channel == 0 ? 2 * y : 3 * x / 2; });
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const auto middle = [&](double shrink) {
      const DecodedPicture decoded = decode_picture(jpeg_of(stored, orientation), 20'000, shrink);
      View view = choose_view({}, decoded.full_size, {}, 0);
      view.shown = {30, 30, 90, 90};
      view.size = {3, 3};
      const Tensor out({DType::u8, {1, 3, 3, 3}});
      render(view, decoded.picture, out);
      return values_of(out);
    };
    EXPECT_THAT(middle(8), Pointwise(DoubleNear(2), middle(1))) << orientation;
  }
}

TEST(Pictures, OneThatIsBrokenOrTooLargeIsRefused) {
  const Picture picture =
      painted({40, 40}, [](int64_t x, int64_t y, int) { return static_cast<int>(x * y % 251); });
  for (const std::string& bytes : {jpeg_of(picture), png_of(picture)}) {
    EXPECT_THAT(error_of([&] { decode_picture(bytes.substr(0, bytes.size() * 3 / 4), 1600); }),
                HasSubstr("is a damaged"));
    EXPECT_THAT(error_of([&] { decode_picture(bytes.substr(0, bytes.size() * 3 / 4), 1599); }),
                HasSubstr("40 x 40 pixels, and the limit is 1,599"));
  }
  EXPECT_THAT(error_of([] { decode_picture("GIF89a", 1); }), HasSubstr("neither a JPEG nor a PNG"));
}

class Folders : public ::testing::Test {
 protected:
  Folders() { write_class_folders(scratch, "all", {"чай", "猫", "b"}, 4); }
  ReadData read(const std::string& more = "") {
    return {scratch, "train: {images: all}\ntransforms: [{type: resize, size: 8}]\n" + more};
  }

  Scratch scratch;
};

TEST_F(Folders, GiveSortedClassesAndCountWhatTheyPassOver) {
  for (const char* name : {"all/b/._0.JPG", "all/.DS_Store", "all/b/Thumbs.db", "all/notes.txt"})
    scratch.write(name, "junk");
  const ReadData data = read();
  EXPECT_THAT(data.field("label").encoding.names, ElementsAre("b", "чай", "猫"));
  EXPECT_THAT(values_of(data.all("label").rows(0, 4)), ElementsAre(0, 1, 2, 0));
  EXPECT_EQ(data.all("input").shape(), (Shape{12, 3, 8, 8}));
  EXPECT_GT(data.all("input").at(2 * 64), 140) << "the first class is the blue one";
  EXPECT_THAT(data.warnings, HasSubstr("passed over 2 hidden file(s), and 2 that"));
  EXPECT_EQ(read("classes: [猫, x, b, чай]").all("label").at(0), 2);
}

TEST_F(Folders, PicturesOfSixteenBitsKeepEveryLevel) {
  std::filesystem::create_directories(scratch / "deep/a");
  scratch.write("deep/a/1.png", png_of({1, 3}, 16, 0, "\0\1\0\2\xFF\xFF"s));
  const Numbers levels = values_of(ReadData(scratch, "train: {images: deep}").all("input"));
  EXPECT_THAT(std::span(levels).first(3), Pointwise(DoubleNear(1e-5), Numbers{1 / 257.0, 2 / 257.0, 255}));
}

TEST_F(Folders, AParentOfSuchFoldersIsWarnedOf) {
  for (const char* part : {"parent/train", "parent/test"}) write_class_folders(scratch, part, {"a", "b"}, 1);
  const std::string resized = "}\ntransforms: [{type: resize, size: 8}]";
  EXPECT_THAT(ReadData(scratch, "train: {images: parent" + resized).warnings, HasSubstr("parent/train}"));
  EXPECT_EQ(ReadData(scratch, "train: {images: parent/train" + resized).warnings, "");
}

TEST_F(Folders, ABadPictureIsNamedOrElseSkippedAndCounted) {
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {images: all}"); }), HasSubstr("type: resize"));
  EXPECT_THAT(error_of([&] { read("max_pixels: 250"); }),
              AllOf(HasSubstr("error[limit]"), HasSubstr("all/b/2.JPG: it has 18 x 14")));
  write_class_folders(scratch, "test", {"b", "new"}, 1);
  EXPECT_THAT(error_of([&] { read("test: {images: test}"); }),
              HasSubstr("test/new/0.JPG: the class 'new' is none"));
  scratch.write("all/b/1.png", "");
  EXPECT_THAT(error_of([&] { read(); }), HasSubstr("all/b/1.png: it is empty"));
  const ReadData data = read("bad_samples: skip");
  EXPECT_EQ(data.block[kTraining].skipped, 1);
  EXPECT_THAT(values_of(data.all("label").rows(2, 3)), ElementsAre(2, 1, 2));
}

TEST_F(Folders, LoadInTheBackgroundAsTheyDoAtOnce) {
  const ReadData data = read();
  Prefetcher prefetcher(2);
  const Prefetcher::Batch first{&data.block[kTraining], {7, 1, 2, 9, 4, 0}};
  const Prefetcher::Batch broken{&data.block[kTraining], {3}};
  prefetcher.request(first);
  EXPECT_TRUE(same_bits(prefetcher.take(first), {{"input", data.field("input").gather(first.rows)}}));
  scratch.write("all/b/1.png", "");
  EXPECT_THAT(error_of([&] { prefetcher.take(broken); }), HasSubstr("1.png: it is empty"));
}

class PictureTransforms : public ::testing::Test {
 protected:
  Numbers apply(const std::string& list, const Shape& shape, const std::vector<float>& values,
                int64_t epoch = 1) {
    write_npy(scratch / "x.npy", Tensor::floats(shape, values));
    return values_of(ReadData(scratch, "train: {arrays: {input: x.npy}}\ntransforms: [" + list + "]")
                         .all("input", kTraining, {1, epoch}));
  }

  const std::string always_flip = "{type: random_flip, p: 1}";
  Scratch scratch;
};

TEST_F(PictureTransforms, ResizeCropAndFlipFollowOneAnother) {
  const std::vector<float> row = {0, 1, 2, 3, 4, 5, 6, 7};
  // PyTorch's interpolate(antialias=True) gives 5/7, 2.5, 4.5 and 44/7.
  EXPECT_THAT(apply("{type: resize, size: [1, 4]}, " + always_flip, {1, 1, 1, 8}, row),
              Pointwise(DoubleNear(1e-6), Numbers{44.0 / 7, 4.5, 2.5, 5.0 / 7}));
  EXPECT_THAT(apply("{type: resize, size: [1, 4]}, " + always_flip, {1, 1, 1, 2}, {0, 4}, 0),
              ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(apply(always_flip + ", {type: center_crop, size: [1, 3]}, " + always_flip, {1, 1, 1, 8}, row),
              ElementsAre(3, 4, 5));
  EXPECT_THAT(
      apply("{type: resize, size: 1}, {type: center_crop, size: [1, 2]}, " + always_flip, {1, 1, 1, 8}, row),
      ElementsAre(4, 3));
}

TEST_F(PictureTransforms, ARandomCropTakesEveryPlaceInTrainingAndTheCentreOtherwise) {
  const std::string crop = "{type: normalize, mean: 9}, {type: random_crop, size: [3, 2], padding: 1}";
  std::set<Numbers> seen;
  for (int64_t epoch = 1; epoch <= 40; ++epoch) seen.insert(apply(crop, {1, 1, 1, 2}, {1, 2}, epoch));
  EXPECT_THAT(seen,
              ElementsAre(Numbers{9, 9, 1, 2, 9, 9}, Numbers{9, 9, 2, 9, 9, 9}, Numbers{9, 9, 9, 1, 9, 9}));
  EXPECT_EQ(apply(crop, {1, 1, 1, 2}, {1, 2}, 0), (Numbers{9, 9, 1, 2, 9, 9}));
}

TEST_F(PictureTransforms, JitterAndErasingStayWithinTheirBounds) {
  const std::string only = "{type: color_jitter, contrast: 0, saturation: 0, ";
  for (int64_t epoch = 1; epoch <= 8; ++epoch) {
    const Numbers bright = apply(only + "brightness: 0.5}", {1, 3, 1, 1}, {0.5, 0.25, 0}, epoch);
    EXPECT_TRUE(bright[0] != 0.5 && bright[0] >= 0.25 && bright[0] <= 0.75 && bright[1] == bright[0] / 2);
    const Numbers turned = apply(only + "brightness: 0, hue: 0.1}", {1, 3, 1, 1}, {1, 0, 0}, epoch);
    EXPECT_TRUE(turned[0] == 1 && turned[1] * turned[2] == 0 && turned[1] + turned[2] > 0 &&
                turned[1] + turned[2] <= 0.6);
    const Numbers erased = apply("{type: random_erasing, p: 1, scale: [0.25, 0.25], ratio: [1, 1]}",
                                 {1, 1, 4, 4}, std::vector<float>(16, 1), epoch);
    EXPECT_EQ(std::ranges::count(erased, 0), 4);
  }
}

}  // namespace

}  // namespace baton::test
