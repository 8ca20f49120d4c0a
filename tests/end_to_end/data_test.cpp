// People's files, from training to answers with names.
#include <regex>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/formats/file.h"
#include "support/data_files.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

const std::string kTableExperiment = R"(data:
  train: {csv: t.csv, label: kind, id: name}
  test: {csv: t.csv, label: kind}
models: {net: {layers: [{type: dense, units: 8}, {type: tanh, name: cut}, {type: dense, units: 2}]}}
train: {epochs: 8, batch_size: 4, optimizer: {type: adam, lr: 0.05}}
)";
const std::string kPictureExperiment = R"(data:
  train: {images: train}
  test: {images: test}
  transforms: [{type: random_crop, size: 8, scale: [0.5, 1]}, random_flip, color_jitter, {type: normalize, mean: 0.4, std: 0.3}, random_erasing]
models: {net: {layers: [{type: conv, filters: 4, kernel: 3}, {type: relu, name: cut}, global_avg_pool, {type: dense, units: 3}]}}
train: {epochs: 10, batch_size: 7, micro_batches: 2, optimizer: {type: adam, lr: 0.05}}
)";
const std::string kInTwo = "devices: {a: , b: }\nplacement: [{device: a, until: cut}, {device: b}]\n";

std::string replaced(const std::string& text, const std::string& pattern, const std::string& with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

class UsersFiles : public ::testing::Test {
 protected:
  UsersFiles() {
    for (int row = 0; row < 12; ++row)
      table += fmt::format("=r{},{}.5,{},{}\n", row, 995 + row, row % 3 == 0 ? "Zürich" : "Oslo",
                           row < 6 ? "+small" : "large");
    bench.write("t.csv", table);
  }

  void write_pictures() {
    write_class_folders(bench, "train", {"red", "green", "<b>,\"blue\""}, 6);
    write_class_folders(bench, "test", {"red", "green", "<b>,\"blue\""}, 2);
  }

  std::string predict(const std::string& source, const std::string& input, Names more = {}) {
    more.insert(more.begin(),
                {"predict", bench / source, "--input", input, "--output", bench / "answers.csv"});
    const auto result = bench.baton(more);
    return result.status == 0 ? bench.read("answers.csv") : result.output;
  }

  void export_run(const std::string& out) {
    ASSERT_EQ(bench.baton({"export", bench / out, "--output", bench / "m.onnx"}).status, 0);
  }

  std::string table = "name,body mass,town,kind\n";
  Workbench bench;
};

TEST_F(UsersFiles, EvalKeepsTheRunsPreparationWhenTheTrainingTableChanges) {
  bench.write("test.csv", table);
  bench.train(kTableExperiment, "run", overrides({"data.test.csv=test.csv"}));
  const std::string scores = bench.baton({"eval", bench / "run", "--json"}).output;
  bench.write("t.csv", table + "x,90000,Oslo,large\n");
  EXPECT_EQ(bench.baton({"eval", bench / "run", "--json"}).output, scores);
  bench.write("t.csv", replaced(table, "large", "+big"));
  const auto result = bench.baton({"eval", bench / "run"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, HasSubstr("the class '+big' is none of those trained on"));
}

TEST_F(UsersFiles, ClassesAreNoTargetForMse) {
  EXPECT_THAT(bench
                  .run(kTableExperiment + "losses: [{type: mse, prediction: net, target: label}]", "run",
                       {"--set=models.net.layers.2.units=1"})
                  .output,
              HasSubstr("mse needs numbers"));
}

TEST_F(UsersFiles, EveryWayOfSavingATableTrainsToTheSameBits) {
  const TensorMap clean = bench.train(kTableExperiment, "clean");
  const std::string latin = replaced(table, "ü", "\xFC");
  const std::string german = replaced(replaced(table, ",", ";"), R"(\.)", ",");
  const std::map<std::string, std::string> ways = {
      {"mark", "\xEF\xBB\xBF" + replaced(table, "\n", "\r\n")},
      {"mac", replaced(table, "\n", "\r")},
      {"windows", latin},
      {"unicode-text", "\xFF\xFE" + in_utf16(replaced(latin, ",", "\t"), false)},
      {"unmarked", in_utf16(latin, true)},
      {"semicolons", german},
      {"grouped", "sep=;\n" + replaced(german, ";100", ";1.00")},
      {"quoted", replaced(replaced(table, "([^,\n]+)", "\"$1\""), "\"100", "\"1,00")},
      {"title", "Weights, by town;;;\n;;;\n" + german + ";;;\n\n"},
      {"names",
       replaced(replaced(table, "name,body mass,town,kind", "NAME,Body  Mass,Town,Kind"), ",", " , ")},
      {"margins", replaced(table, "([^\n]+)\n", ",$1,,\n\n")}};
  for (const auto& [name, bytes] : ways) {
    bench.write("t.csv", bytes);
    EXPECT_TRUE(same_bits(bench.train(kTableExperiment, name), clean)) << name;
  }
}

TEST_F(UsersFiles, EveryWayOfSavingAnExperimentTrainsToTheSameBits) {
  const std::string text = "# Zürich\n" + kTableExperiment;
  const TensorMap clean = bench.train(text, "clean");
  const std::string latin = replaced(text, "ü", "\xFC");
  int count = 0;
  for (const std::string& bytes :
       {"\xEF\xBB\xBF" + replaced(text, "\n", "\r\n"), latin, "\xFF\xFE" + in_utf16(latin, false),
        "---\n" + replaced(text, "\n", "  \n\n") + "..."})
    EXPECT_TRUE(same_bits(bench.train(bytes, fmt::format("way{}", ++count)), clean)) << count;
}

TEST_F(UsersFiles, ATableIsAnsweredWithNamesByTheRunItsExportAndItsOwner) {
  const TensorMap here = bench.train(kTableExperiment, "here");
  EXPECT_EQ(bench.summary("here")["models"]["net"]["confusion"], Json::parse("[[6, 0], [0, 6]]"));
  EXPECT_EQ(bench.summary("here")["models"]["net"]["classes"][1],
            Json::parse(R"({"name": "large", "precision": 1, "recall": 1})"));
  bench.write("new.csv", "Town;Name;Body mass\nOslo;=cmd();995,5\nOslo;b;1006,0\n");
  const std::string answers = predict("here", bench / "new.csv");
  EXPECT_THAT(answers,
              ::testing::MatchesRegex(
                  "sample,label,probability\n'=cmd\\(\\),'\\+small,[01].[0-9]+\nb,large,[01].[0-9]+\n"));
  export_run("here");
  EXPECT_EQ(predict("m.onnx", bench / "new.csv"), answers);

  EXPECT_TRUE(
      same_bits(bench.train(kTableExperiment + kInTwo, "owned",
                            overrides({"data.device=a", "data.send=label", "data.classes=[+small, large]"})),
                here));
  EXPECT_THAT(bench.read("owned/sources.json") + bench.read("owned/links.json"),
              ::testing::Not(::testing::ContainsRegex("Oslo|answers")));
  EXPECT_THAT(predict("owned", bench / "new.csv"), HasSubstr("--input DEVICE=FILE"));
  EXPECT_EQ(predict("owned", "a=" + (bench / "new.csv").string()),
            replaced(replaced(answers, "'=cmd..", "0"), "\nb", "\n1"));
}

TEST_F(UsersFiles, AnOwnerOfAKeptTableSendsItsLabelsButQuotesNoCell) {
  const auto run = [&](const std::string& out) {
    ChildProcess& orchestrator =
        bench.start_run(kTableExperiment + kInTwo, out,
                        overrides({"data.device=a", "data.send=label", "devices.a.launch=join"}));
    bench.start_agent(out, "a", {"--data", bench.path(), "--keep", "input"});
    return bench.finish(orchestrator, out + ".log").output;
  };
  EXPECT_THAT(run("label"), HasSubstr("Finished 24 steps"));
  bench.write("t.csv", table + "x,secret,Oslo,large\n");
  EXPECT_THAT(run("word"),
              AllOf(HasSubstr("its agent's output says where"), ::testing::Not(HasSubstr("secret"))));
  EXPECT_THAT(bench.read("a.log"),
              HasSubstr("row 14: 'body mass' is a column of numbers, but holds 'secret'"));
}

TEST_F(UsersFiles, TablesOfTwoPartiesAreMatchedByTheirIds) {
  std::string left = "name,mass\n";
  std::string right = "name,town,kind\n";
  for (int row = 0; row < 30; ++row) {
    left += fmt::format("r{},{}\n", row, row);
    right += fmt::format("r{},t{},{}\n", 29 - row, row % 2, row < 15 ? "large" : "small");
  }
  bench.write("left.csv", left);
  bench.write("right.csv", right);
  bench.train(R"(data:
  - {device: a, id: name, validation: 0.3, train: {csv: left.csv}}
  - {device: b, id: name, validation: 0.3, train: {csv: right.csv, label: kind, field: place}}
models: {net: {layers: [{type: dense, units: 4, name: cut}, {type: concat, from: [cut, place]}, {type: dense, units: 2}]}}
train: {epochs: 30, optimizer: {type: adam, lr: 0.1}}
)" + kInTwo,
              "run");
  EXPECT_GT(bench.summary("run")["models"]["net"]["validation"]["accuracy"], 0.8);
}

TEST_F(UsersFiles, AugmentedPicturesGiveTheSameBitsAfterAKillAndOnTheirOwner) {
  write_pictures();
  const TensorMap whole = bench.train(kPictureExperiment, "whole");
  EXPECT_TRUE(same_bits(bench.train(kPictureExperiment + kInTwo +
                                        "faults: [{at_step: 8, kill: a}]\nrecovery: {checkpoint_every: 5}",
                                    "killed"),
                        whole));
  EXPECT_TRUE(same_bits(
      bench.train(kPictureExperiment + kInTwo, "owned", overrides({"data.device=a", "data.send=[label]"})),
      whole));
  EXPECT_FALSE(is_close(bench.train(kPictureExperiment, "unflipped",
                                    overrides({"data.transforms.1={type: random_flip, p: 0}"})),
                        whole, 1e-4));

  const std::string answers = predict("whole", bench / "test");
  EXPECT_THAT(answers, AllOf(HasSubstr("\ngreen/1.png,green,"), HasSubstr("\nred/0.JPG,red,"),
                             HasSubstr(R"(/0.JPG","<b>,""blue""",)")));
  export_run("whole");
  EXPECT_EQ(predict("m.onnx", bench / "test"), answers);
  EXPECT_THAT(predict("owned", "a=" + (bench / "test/red/0.JPG").string()), HasSubstr("\n0,2,"));
  EXPECT_THAT(bench.baton({"eval", bench / "whole"}).output,
              ::testing::ContainsRegex("2 red +100.00% +100.00% +0 +0 +2"));
}

TEST_F(UsersFiles, ClientsAgreeOnTheirClasses) {
  write_class_folders(bench, "c-0", {"red", "green", "blue"}, 2);
  write_class_folders(bench, "c-1", {"red", "green"}, 2);
  Names settings = {"devices={c: {count: 2}}", "clients={scheme: fedavg}", "data.device=c",
                    "data.train.images='{client}'", "data.test="};
  const TensorMap agreed = bench.train(kPictureExperiment, "agreed", overrides(settings));
  settings.emplace_back("data.classes=[blue, green, red]");
  EXPECT_TRUE(same_bits(bench.train(kPictureExperiment, "stated", overrides(settings)), agreed));
}

TEST_F(UsersFiles, APictureThatBreaksInMidRunEndsItWithItsName) {
  write_pictures();
  ChildProcess& run = bench.start_run(kPictureExperiment, "run", overrides({"train.epochs=1000000"}));
  bench.wait_for_step("run", 2);
  fs::remove(bench / "train/red/1.png");
  const auto result = bench.finish(run, "run.log");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, HasSubstr("train/red/1.png"));
  EXPECT_EQ(bench.summary("run")["status"], "failed");
}

TEST_F(UsersFiles, ScoresFollowFromThePredictions) {
  bench.train(kBranchingExperiment, "classes", overrides({"train.top_k=2", "data.test.limit=43"}));
  bench.train(kTableExperiment, "numbers",
              overrides({"data.train.label=body mass", "data.test.label=body mass", "losses=[mse]",
                         "models.net.layers.2.units=1"}));
  ASSERT_EQ(bench
                .baton({"predict", bench / "classes", "--input", bench / "x.npy", "--output",
                        bench / "classes.npy"})
                .status,
            0);
  ASSERT_EQ(bench
                .baton({"predict", bench / "numbers", "--input", bench / "t.csv", "--output",
                        bench / "numbers.npy"})
                .status,
            0);
  const Tensor labels = read_array(bench / "y.npy").values;
  const Tensor scores = read_array(bench / "classes.npy").values;
  double in_top = 0;
  for (int64_t row = 0; row < 43; ++row) {
    const auto own = scores.rows(row, 1).values<float>();
    in_top += std::ranges::count_if(
                  own, [&](float score) { return score > own[labels.values<int64_t>()[row]]; }) < 2
                  ? 1
                  : 0;
  }
  EXPECT_NEAR(bench.summary("classes")["models"]["net"]["top_2_accuracy"], in_top / 43, 1e-9);
  double distance = 0;
  for (int row = 0; row < 12; ++row)
    distance += std::abs(read_array(bench / "numbers.npy").values.at(row) - (995.5 + row));
  EXPECT_NEAR(bench.summary("numbers")["models"]["net"]["mean_absolute_error"], distance / 12, 1e-3);
}

class DataExamples : public UsersFiles {
 protected:
  /// The scores of the model, after it has learned.
  Json run_example(const std::string& name, const Names& assignments) {
    Names words = overrides(assignments);
    words.insert(words.begin(), {"run", source_path("configs/data/" + name + ".yaml"), "--out", bench / "run",
                                 "--metrics", "127.0.0.1:0"});
    const auto result = bench.baton(words);
    EXPECT_EQ(result.status, 0) << result.output;
    return bench.summary("run")["models"]["net"];
  }
};

TEST_F(DataExamples, TheDetectorLearnsAFewScenesAndDrawsThem) {
  EXPECT_GT(
      run_example("ssd", {"data.train.limit=4", "data.test={coco: train.json, limit: 4}",
                          "data.transforms=[]", "train.epochs=60", "train.lr_schedule=constant"})["map"],
      0.9);
  const std::string scene = source_path("configs/data/files/scenes/train/0000.png");
  const std::string answers = predict("run", scene, {"--draw", bench / "drawn"});
  const Json coco = Json::parse(read_text_file(source_path("configs/data/files/scenes/train.json"), 1 << 28));
  const Json& truth = coco["annotations"][0];
  std::smatch row;
  ASSERT_TRUE(std::regex_search(
      answers, row,
      std::regex("0000.png," +
                 coco["categories"][truth["category_id"].get<int>()]["name"].get<std::string>() +
                 ",[^,]+,([^,]+),([^,]+),")))
      << answers;
  for (const int axis : {0, 1}) EXPECT_NEAR(std::stod(row[axis + 1]), truth["bbox"][axis], 4);
  EXPECT_EQ(decode_picture(bench.read("drawn/0000.png.boxes.png"), kUsualMostPixels).full_size,
            (Extent{576, 576}));
  export_run("run");
  EXPECT_EQ(predict("m.onnx", scene), answers);
}

}  // namespace

}  // namespace baton::test
