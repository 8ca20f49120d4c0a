// Single-shot detection: its operators on every back end, its loss, its annotations and its score.

#include "baton/engine/losses/detection.h"
#include "baton/engine/primitives/boxes.h"

#include "baton/engine/runtime/stage.h"
#include "support/data_files.h"

namespace baton::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Numbers = std::vector<double>;

using Rows = std::vector<std::vector<float>>;

Tensor one_picture(const Rows& rows) {
  std::vector<float> values;
  for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
  return Tensor::floats({1, std::ssize(rows), std::ssize(rows[0])}, values);
}

Numbers priors(const PriorGrid& grid) {
  const std::vector<float> edges = prior_boxes(grid);
  return {edges.begin(), edges.end()};
}

TEST(Priors, FollowTheFormula) {
  Numbers square = priors({512, 512, {0.2, 0.272}, {1, 2, 0.5}});
  EXPECT_EQ(square.size(), 512U * 512 * 4 * 4);
  square.resize(16);
  EXPECT_THAT(square, Pointwise(DoubleNear(1e-7),
                                Numbers{-0.0990234, -0.0990234, 0.1009766, 0.1009766, -0.1350234, -0.1350234,
                                        0.1369766, 0.1369766, -0.1404448, -0.0697341, 0.1423979, 0.0716872,
                                        -0.0697341, -0.1404448, 0.0716872, 0.1423979}));
  // A map of 1 x 2 halves the widths, and the first ratio applies to every size.
  EXPECT_THAT(priors({1, 2, {0.2, 0.4}, {4}}),
              Pointwise(DoubleNear(1e-7), Numbers{0.15, 0.45, 0.35, 0.55, 0.05, 0.4, 0.45, 0.6, 0.65, 0.45,
                                                  0.85, 0.55, 0.55, 0.4, 0.95, 0.6}));
  EXPECT_THAT(priors({1, 1, {0.5}, {1}, {0.25, -1}, true}), ElementsAre(0.25, 0, 0.75, 0.375));
}

class Detection : public ::testing::TestWithParam<std::string> {
 protected:
  static std::vector<Numbers> run(const char* primitive, const Attributes& attributes,
                                  const std::vector<Tensor>& inputs) {
    return compute(inputs, [&](Builder& builder, const Values& values) {
      return builder.add(primitive, values, attributes);
    });
  }

  static std::vector<Numbers> compute(const std::vector<Tensor>& inputs,
                                      const std::function<Values(Builder&, const Values&)>& build) {
    Builder builder;
    Values values;
    TensorMap named;
    for (const Tensor& input : inputs) {
      const std::string name = std::to_string(values.size());
      values.push_back(builder.input(name, (named[name] = input).type()));
    }
    for (const Value& output : build(builder, values))
      builder.output(OutputKind::result, fmt::format("out{}", builder.graph().outputs.size()), output);
    const auto backend = make_backend(GetParam(), 2);
    Stage stage(*backend, {});
    stage.add_graph(builder.finish());
    stage.run({0, 1, Pass::prepare, kOncePerStep}, {});
    std::vector<Numbers> outputs;
    for (const Produced& produced : stage.run({0, 1, Pass::forward, 0}, named))
      outputs.push_back(values_of(produced.value));
    return outputs;
  }

  /// Of a detector with two classes.
  static std::vector<float> prior(const Edges& edges, std::vector<float> scores = {0, 0, 0}) {
    scores.resize(7);
    scores.insert(scores.end(), edges.begin(), edges.end());
    return scores;
  }

  static std::vector<Numbers> targets(const Rows& rows, const Rows& boxes, float negatives) {
    return run("MultiboxTarget", {{"overlap", 0.5F}, {"negatives", negatives}},
               {one_picture(rows), one_picture(boxes)});
  }
};

TEST_P(Detection, EachBoxGetsAPriorAndOthersNeedMoreThanHalf) {
  const Rows rows = {prior({0, 0, 0.5, 0.5}), prior({0, 0, 0.5, 0.25}), prior({0, 0, 0.5, 0.375}),
                     prior({0.5, 0.5, 1, 1})};
  const auto found = targets(rows, {{0, 0, 0, 0, 0.5, 0.5}, {1, 0, 0.75, 0.5, 1, 0.625}}, 0);
  EXPECT_THAT(found[0], ElementsAre(1, 0, 1, 2));
  EXPECT_THAT(Numbers(found[1].end() - 4, found[1].end()),
              Pointwise(DoubleNear(1e-5), Numbers{2.5, -3.75, std::log(0.5) / 0.2, std::log(0.25) / 0.2}));
  EXPECT_NEAR(found[2][0], 1.0 / 3, 1e-7);
  // Both boxes fit the first prior best, and the better pair takes it.
  EXPECT_THAT(targets({rows[0], rows[1]}, {{0, 0, 0, 0, 0.5, 0.45F}, {1, 0, 0, 0, 0.5, 0.5}}, 0)[0],
              ElementsAre(2, 1));
}

TEST_P(Detection, TheHardestNegativesAreKept) {
  const Edges far = {0.5, 0.5, 1, 1};
  const Rows rows = {prior(far, {3, 0, 0}), prior(far, {-1, 0, 0}), prior({0, 0, 0.5, 0.5}),
                     prior(far, {5, 9, 0}), prior(far, {1, 0, 0})};
  EXPECT_THAT(targets(rows, {{1, 0, 0, 0, 0.5, 0.5}}, 2)[0], ElementsAre(-1, 0, 2, 0, -1));
  for (const float negatives : {0.0F, 3.0F})
    EXPECT_THAT(targets(rows, {{-1, -1, -1, -1, -1, -1}, {1, 1, 0, 0, 0.5, 0.5}}, negatives)[0],
                ElementsAre(-1, -1, -1, -1, -1));
}

TEST_P(Detection, TheLossIsEntropyAndSmoothDistanceForEachPositive) {
  Rows rows = {prior({0, 0, 0.5, 0.5}), prior({0.5, 0.5, 1, 1}, {std::log(2.0F), 0, 0})};
  rows[0][3] = 0.5;
  rows[0][6] = -3;
  const auto loss = [&](const Rows& boxes) {
    return compute({one_picture(rows), one_picture(boxes)}, [](Builder&, const Values& in) {
      const Loss multibox{.options = MultiboxOptions{.overlap = 0.5, .negative_ratio = 3}};
      return Values{multibox_sum(multibox, {.prediction = in[0], .target = {in[1]}})};
    })[0][0];
  };
  EXPECT_NEAR(loss({{1, 0, 0, 0, 0.5, 0.5}}), std::log(3) + std::log(2) + 0.125 + 2.5, 1e-6);
  EXPECT_EQ(loss({{-1, -1, -1, -1, -1, -1}}), 0);
}

TEST_P(Detection, BoxesOfOneClassAreSuppressedFromExactlyHalf) {
  Rows rows = {prior({0, 0, 0.5, 0.25}, {0, 1, -99}), prior({0, 0, 0.5, 0.5}, {0, 2, -99}),
               prior({0, 0, 0.5, 0.5}, {0, -99, 0}), prior({0.5, 0.5, 0.75, 0.75}, {0, 0, -99}),
               prior({0.5, 0, 1, 0.5}, {5, 0, -99})};
  rows[3][3] = 5;
  rows[3][6] = 5 * std::log(2.0F);
  Numbers found = run("MultiboxDetection", detection_attributes(), {one_picture(rows)})[0];
  found.resize(20);
  EXPECT_THAT(found, Pointwise(DoubleNear(1e-6), Numbers{0,     1 / (1 + std::exp(-2)),
                                                         0,     0,
                                                         0.5,   0.5,
                                                         1,     0.5,
                                                         0,     0,
                                                         0.5,   0.5,
                                                         0,     0.5,
                                                         0.625, 0.375,
                                                         0.875, 0.875,
                                                         -1,    -1}));
}

INSTANTIATE_TEST_SUITE_P(Backends, Detection, ::testing::ValuesIn(tested_backends()),
                         [](const auto& test) { return test.param; });

TEST(MeanAveragePrecision, CountsEachBoxOnceAndIgnoresCrowds) {
  const Tensor truth = one_picture({{0, 0, 0, 0, 0.5, 0.5},
                                    {0, 0, 0.5, 0, 1, 0.5},
                                    {0, 2, 0, 0.5, 1, 1},
                                    {1, 0, 0, 0, 1, 1},
                                    {2, 1, 0, 0, 1, 1}});
  const Tensor found = one_picture({{0, 0.9F, 0, 0, 0.5, 0.25},
                                    {0, 0.8F, 0, 0.5, 0.25, 0.75},
                                    {0, 0.7F, 0, 0, 0.5, 0.5},
                                    {0, 0.6F, 0.5, 0, 1, 0.5},
                                    {2, 0.5, 0, 0, 1, 1}});
  AveragePrecision precision;
  precision.add(found.values<float>(), truth.values<float>());
  EXPECT_THAT(
      precision.by_class(),
      ElementsAre(::testing::Pair(0, DoubleNear((51 + (50 * 2.0 / 3)) / 101, 1e-12)), ::testing::Pair(1, 0)));
}

class Annotations : public ::testing::Test {
 protected:
  Annotations() {
    std::filesystem::create_directories(scratch / "voc/JPEGImages");
    std::filesystem::create_directories(scratch / "voc/Annotations");
    scratch.write("voc/JPEGImages/a.png", png_of(painted({8, 16}, [](int64_t x, int64_t y, int) {
                    return x >= 2 && x < 8 && y < 4 ? 255 : 0;
                  })));
  }

  void write_box(int right) {
    scratch.write(
        "voc/Annotations/a.xml",
        fmt::format("<annotation><size><width>16</width><height>8</height></size>\n<object><name> R&amp;D "
                    "</name><bndbox><xmin>3</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>4</ymax></bndbox></"
                    "object></annotation>",
                    right));
    scratch.write(
        "c.json",
        fmt::format(
            R"({{"images": [{{"id": 4, "file_name": "a.png"}}], "categories": [{{"id": 7, "name": "R&D"}}],
        "annotations": [{{"id": 31, "image_id": 4, "category_id": 7, "bbox": [2, 0, {}, 4], "segmentation": [[1, 2]]}}]}})",
            right - 2));
  }

  const Names sources = {"max_boxes: 1\ntrain: {voc: voc}\n",
                         "max_boxes: 1\ntrain: {coco: c.json, images: voc/JPEGImages}\n"};
  Scratch scratch;
};

TEST_F(Annotations, BothFormatsGiveTheSameBoxesWhichMoveWithThePicture) {
  write_box(8);
  for (const std::string& source : sources) {
    const ReadData data(scratch,
                        source + "transforms: [random_flip, {type: random_crop, size: [8, 16], padding: 3}]");
    EXPECT_THAT(data.field("boxes").encoding.names, ElementsAre("R&D"));
    EXPECT_THAT(values_of(data.all("boxes")), ElementsAre(0, 0, 0.125, 0, 0.5, 0.5));
    for (int64_t epoch = 1; epoch <= 12; ++epoch) {
      const Numbers box = values_of(data.all("boxes", kTraining, {1, epoch}));
      const Tensor picture = data.all("input", kTraining, {1, epoch});
      for (int at = 0; box[0] == 0 && at < 8 * 16; ++at) {
        const int row = at / 16;
        EXPECT_EQ(picture.at(at) == 255,
                  at % 16 >= 16 * box[2] && at % 16 < 16 * box[4] && row >= 8 * box[3] && row < 8 * box[5])
            << epoch;
      }
    }
  }
}

TEST_F(Annotations, OfPicturesWithOneNameItTakesTheOneInItsPlace) {
  write_box(8);
  std::filesystem::create_directories(scratch / "voc/JPEGImages/old");
  for (const char* other : {"voc/JPEGImages/old/a.png", "voc/JPEGImages/old/a.jpg"})
    scratch.write(other, png_of(painted({8, 16}, [](auto...) { return 7; })));
  EXPECT_EQ(ReadData(scratch, sources[0]).all("input").at(2), 255);
  scratch.write("voc/JPEGImages/a.jpg", jpeg_of(painted({8, 16}, [](auto...) { return 7; })));
  EXPECT_THAT(error_of([&] { ReadData(scratch, sources[0]); }), HasSubstr("may be any of"));
}

TEST_F(Annotations, ABoxOutsideItsPictureIsNamed) {
  write_box(20);
  EXPECT_THAT(error_of([&] { ReadData(scratch, sources[0]); }),
              HasSubstr("a.xml: the object on line 2 reaches from (2, 0) to (20, 4), which is outside"));
  EXPECT_THAT(error_of([&] { ReadData(scratch, sources[1]); }),
              HasSubstr("c.json: annotation 31 reaches from (2, 0) to (20, 4), which is outside"));
  EXPECT_EQ(ReadData(scratch, sources[1] + "bad_samples: skip").block[kTraining].skipped, 1);
}

TEST_F(Annotations, ABoxWithoutWidthIsLeftOutAndCounted) {
  write_box(2);
  const ReadData data(scratch, sources[1]);
  EXPECT_EQ(data.block[kTraining].samples(), 1);
  EXPECT_LT(data.all("boxes").at(0), 0);
  EXPECT_THAT(data.warnings, HasSubstr("1 box(es) have no width or no height"));
}

TEST_F(Annotations, CocoPicturesAreFoundWhereToolsPutThemOrTheKeyIsNamed) {
  write_box(8);
  EXPECT_THAT(error_of([&] { ReadData(scratch, "train: {coco: c.json}"); }), HasSubstr("'images: FOLDER'"));
  std::filesystem::create_directories(scratch / "annotations");
  std::filesystem::rename(scratch / "voc/JPEGImages", scratch / "images");
  std::string text = scratch.read("c.json");
  scratch.write("annotations/instances.json", text);
  EXPECT_EQ(ReadData(scratch, "train: {coco: annotations/instances.json}").block[kTraining].samples(), 1);
  scratch.write("c.json", text.replace(text.find("a.png"), 0, R"(images\\)"));
  EXPECT_EQ(ReadData(scratch, "train: {coco: c.json}").block[kTraining].samples(), 1);
}

TEST_F(Annotations, AParentCategoryWithoutBoxesCanBeLeftOut) {
  write_box(8);
  std::string text = scratch.read("c.json");
  scratch.write("c.json", text.insert(text.find(R"({"id": 7)"), R"({"id": 0, "name": "things"}, )"));
  const auto classes = [&](const std::string& more) {
    return ReadData(scratch, sources[1] + more).block[kTraining].find(kBoxesField)->encoding.names;
  };
  EXPECT_EQ(classes(""), (Names{"R&D", "things"}));
  EXPECT_EQ(classes("classes: ['R&D']"), Names{"R&D"});
}

TEST_F(Annotations, AFaultInACocoFileNamesItsKeyAndEntry) {
  write_box(8);
  std::string text = scratch.read("c.json");
  scratch.write("c.json", text.replace(text.find("image_id"), 8, "image"));
  EXPECT_THAT(error_of([&] { ReadData(scratch, sources[1]); }),
              HasSubstr("entry 1 of 'annotations' has no 'image_id'"));
}

}  // namespace

}  // namespace baton::test
