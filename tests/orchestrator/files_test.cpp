// No command replaces or removes a file that a run depends on, or that Baton did not write.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/manifest.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/records/run_files.h"
#include "support/checks.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;
using ::testing::UnorderedElementsAre;

class Files : public ::testing::Test {
 protected:
  fs::path put(const std::string& name, const std::string& content = "mine\n") const {
    make_folder((scratch / name).parent_path());
    return scratch.write(name, content);
  }

  /// A run "student", whose teacher is the model of a run "teacher".
  void put_runs() const {
    const auto put_run = [&](const std::string& name, const std::string& experiment) {
      put(name + "/experiment.yaml", fmt::format(fmt::runtime(experiment), scratch.path().string()));
      for (const char* file : {"sources.json", "net.safetensors", "checkpoints/step-000000001.safetensors"})
        put(name + "/" + file);
    };
    put_run("teacher",
            "data:\n  root: {0}\n  train:\n    images: images\nmodels:\n  net:\n    onnx: {0}/base.onnx\n");
    put_run("student", R"(data:
  - root: {0}
    train:
      csv: "site-{{client}}.csv"
      label: answers.csv
    test:
      arrays:
        input: test.npz:x
models:
  net:
    weights: {0}/first.safetensors
  big:
    run: {0}/teacher
)");
    for (const char* file : {"images/cat/1.png", "base.onnx", "base.onnx.data", "site-a.csv", "test.npz",
                             "first.safetensors", "answers.csv"})
      put(file);
  }

  std::string output_error(const std::string& name) const {
    return error_of([&] { check_output(scratch / name, {}, {scratch / "student"}); });
  }

  std::string folder_error(const std::string& name, const std::vector<fs::path>& inputs = {}) const {
    return error_of([&] { check_folder_is_free(scratch / name, {"net"}, inputs); });
  }

  void save_checkpoints(const Ints& steps) const {
    FolderDisk disk(scratch / "checkpoints");
    CheckpointStore store(disk);
    for (const int64_t step : steps) store.save({.step = step, .state = {{"w", random_floats({2})}}});
  }

  Scratch scratch;
};

TEST_F(Files, AnOutputMayReplaceNothingThatARunOrItsTeacherDependsOn) {
  put_runs();
  for (const char* name :
       {"site-a.csv", "test.npz", "first.safetensors", "base.onnx", "base.onnx.data", "images/cat/1.png",
        "student/net.safetensors", "student/checkpoints/step-000000001.safetensors",
        "student/checkpoints/step-000000002.safetensors", "student/identity/key", "teacher/net.safetensors"})
    EXPECT_THAT(output_error(name), HasSubstr("would replace")) << name;
  for (const char* name : {"answers.csv", "student/answers.csv", "student/report.html", "new/net.onnx"})
    EXPECT_EQ(output_error(name), "no error") << name;
}

TEST_F(Files, ALinkHidesNoInputFromTheCheck) {
  put_runs();
  fs::create_symlink("site-a.csv", scratch / "soft.csv");
  fs::create_hard_link(scratch / "site-a.csv", scratch / "hard.csv");
  fs::create_symlink("student/checkpoints", scratch / "folder");
  fs::create_symlink("student/summary.json", scratch / "dangling.csv");
  for (const char* name : {"soft.csv", "hard.csv", "folder/new.safetensors", "dangling.csv"})
    EXPECT_THAT(output_error(name), HasSubstr("would replace")) << name;
}

TEST_F(Files, ARunThatTheCommandDoesNotNameIsProtectedToo) {
  put_runs();
  EXPECT_THAT(error_of([&] { check_output(scratch / "teacher/net.safetensors", {}, {}); }),
              HasSubstr("would replace"));
}

TEST_F(Files, DrawingsStayOutOfARunsImagesAndReplaceNoInput) {
  put_runs();
  const auto draw = [&](const std::string& folder, const fs::path& input) {
    return error_of([&] { check_drawings_folder(scratch / folder, {input}, {scratch / "teacher"}); });
  };
  put("new/1.boxes.png");
  EXPECT_THAT(draw("images/drawn", scratch / "new"), HasSubstr("a run depends on"));
  EXPECT_THAT(draw("new", scratch / "new"), HasSubstr("would replace"));
  EXPECT_EQ(draw("new", scratch / "images"), "no error");
}

TEST_F(Files, ANewRunReplacesNoFileOfTheUser) {
  int count = 0;
  for (const char* name : {"sources.json", "profile.json", "identity/key", "join-token", "agents/a/log",
                           "lock", "starting", "metrics.jsonl", "net.safetensors"}) {
    const std::string folder = std::to_string(++count);
    put(folder + "/" + name);
    EXPECT_THAT(folder_error(folder), HasSubstr("would overwrite")) << name;
  }
  put("other/notes.txt");
  EXPECT_EQ(folder_error("other"), "no error");
}

TEST_F(Files, AFolderWhoseRunNeverBeganIsFreeWithoutAMarker) {
  RunIdentity(scratch / "run").publish({.host = "127.0.0.1", .port = 1}, std::nullopt);
  put("run/lock", "");
  put("run/agents/a/log");
  EXPECT_EQ(folder_error("run"), "no error");
}

TEST_F(Files, TheMarkerFreesAllButWeightsAndInputs) {
  put(std::string("run/") + kStartingMarker, "");
  put("run/events.jsonl");
  const fs::path data = put("run/agents/data.csv");
  EXPECT_EQ(folder_error("run"), "no error");
  EXPECT_THAT(folder_error("run", {data}), HasSubstr("data.csv"));
  put("run/net.safetensors");
  EXPECT_THAT(folder_error("run"), HasSubstr("net.safetensors"));
}

TEST_F(Files, SweepsAndRunsKeepOutOfEachOthersFolders) {
  put_runs();
  put(std::string("sweep/") + kSweepLock, "");
  EXPECT_THAT(folder_error("sweep"), HasSubstr("holds a sweep"));
  EXPECT_THAT(error_of([&] { check_sweep_folder_is_free(scratch / "student"); }),
              HasSubstr("would overwrite"));
  EXPECT_EQ(error_of([&] { check_sweep_folder_is_free(scratch / "sweep"); }), "no error");
}

TEST_F(Files, WritingGoesThroughALinkAndKeepsAFilePrivate) {
  fs::create_symlink("target", scratch / "link");
  write_text_file(scratch / "link", "first");
  const fs::perms only_owner = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(scratch / "target", only_owner);
  write_text_file(scratch / "link", "second");
  EXPECT_TRUE(fs::is_symlink(scratch / "link"));
  EXPECT_EQ(scratch.read("target"), "second");
  EXPECT_EQ(fs::status(scratch / "target").permissions(), only_owner);
}

TEST_F(Files, WritingGoesIntoAFifo) {
  ASSERT_EQ(mkfifo((scratch / "fifo").c_str(), 0600), 0);
  const int reader = open((scratch / "fifo").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  write_text_file(scratch / "fifo", "text");
  std::string text(4, ' ');
  EXPECT_EQ(read(reader, text.data(), text.size()), 4);
  close(reader);
  EXPECT_EQ(text, "text");
  EXPECT_TRUE(fs::is_fifo(scratch / "fifo"));
}

TEST_F(Files, PruningLeavesEvenARealCheckpointThatTheUserPutBack) {
  save_checkpoints({1});
  const std::string first = scratch.read("checkpoints/step-000000001.safetensors");
  save_checkpoints({2, 3});
  put("checkpoints/step-000000001.safetensors", first);
  put("checkpoints/step-000000003.safetensors.77.partial");
  save_checkpoints({4, 5});
  EXPECT_THAT(FolderDisk(scratch / "checkpoints").list(),
              UnorderedElementsAre("step-000000001.safetensors", "step-000000004.safetensors",
                                   "step-000000005.safetensors"));
}

TEST_F(Files, WithoutAManifestCheckpointsAreKnownByNameAndMetadata) {
  fs::copy(source_path("tests/fixtures/run-1/checkpoints"), scratch / "checkpoints");
  fs::copy(scratch / "checkpoints/step-000000002.safetensors",
           scratch / "checkpoints/step-0002-best.safetensors");
  put("checkpoints/step-000000001.safetensors");
  put("checkpoints/step-000000003.safetensors.77.partial");
  save_checkpoints({4});
  EXPECT_THAT(FolderDisk(scratch / "checkpoints").list(),
              UnorderedElementsAre("step-000000001.safetensors", "step-0002-best.safetensors",
                                   "step-000000004.safetensors"));
}

Checkpoint three_tensors(int64_t step) {
  return {step,
          {{"a", Tensor::floats({2}, {1, 2})},
           {"b", Tensor::floats({2}, {3, 4})},
           {"c", Tensor::floats({1}, {5})}}};
}

TEST_F(Files, AShardedCheckpointIsPrunedAndPassedOverAsAWhole) {
  FolderDisk disk(scratch / "checkpoints");
  CheckpointStore store(disk, 12);
  for (const int64_t step : {1, 2, 3}) store.save(three_tensors(step));
  EXPECT_THAT(disk.list(),
              UnorderedElementsAre("step-000000002.safetensors", "step-000000002.1.safetensors",
                                   "step-000000003.safetensors", "step-000000003.1.safetensors"));
  fs::remove(scratch / "checkpoints/step-000000003.1.safetensors");
  std::vector<Warning> warnings;
  EXPECT_EQ(store.load(warnings).value_or(Checkpoint{}).step, 2);
  EXPECT_THAT(warnings.at(0).message, HasSubstr("step-000000003.1.safetensors is missing"));
}

/// Three clients, of which the first changes in each step, and the second from step 3 on.
class ClientsState {
 public:
  Checkpoint at(int64_t step) {
    const auto values = [&](float first) { return Tensor::floats({2}, {first, static_cast<float>(step)}); };
    state_["w"] = values(0);
    state_["w/momentum@a"] = values(1);
    if (step != 2) state_["w/momentum@b"] = values(2);
    if (step == 1) state_["w/momentum@c"] = values(3);
    return {step, state_};
  }

 private:
  TensorMap state_;
};

TEST_F(Files, ACheckpointWritesOnlyTheClientsThatHaveChanged) {
  FolderDisk disk(scratch / "checkpoints");
  CheckpointStore store(disk, 24);
  ClientsState clients;
  const auto expect_loads = [&](const Checkpoint& expected) {
    std::vector<Warning> warnings;
    EXPECT_TRUE(same_bits(CheckpointStore(disk).load(warnings).value_or(Checkpoint{}).state, expected.state));
    return warnings;
  };
  store.save(clients.at(1));
  const Checkpoint second = clients.at(2);
  store.save(second);
  EXPECT_THAT(keys_of(disk.read("clients-000000002.safetensors").tensors),
              UnorderedElementsAre("w/momentum@a"));
  expect_loads(second);

  // Most of the first file is now outdated, so the rest of it is written again.
  store.save(clients.at(3));
  EXPECT_EQ(disk.read("clients-000000003.safetensors").tensors.size(), 3);
  fs::remove(scratch / "checkpoints/clients-000000003.safetensors");
  EXPECT_THAT(expect_loads(second).at(0).message, HasSubstr("clients-000000003.safetensors is missing"));
}

TEST_F(Files, TheClientsFilesGoOnceNeitherCheckpointNeedsThem) {
  FolderDisk disk(scratch / "checkpoints");
  CheckpointStore store(disk, 24);
  ClientsState clients;
  for (const int64_t step : {1, 2, 3, 4}) store.save(clients.at(step));
  EXPECT_THAT(disk.list(),
              UnorderedElementsAre("step-000000003.safetensors", "clients-000000003.safetensors",
                                   "step-000000004.safetensors", "clients-000000004.safetensors"));
}

TEST(StoredFormats, ACheckpointOfVersionThreeHasFilesOfTheClients) {
  FolderDisk disk(source_path("tests/fixtures/checkpoint-3"));
  std::vector<Warning> warnings;
  ClientsState clients;
  clients.at(1);
  EXPECT_TRUE(
      same_bits(CheckpointStore(disk).load(warnings).value_or(Checkpoint{}).state, clients.at(2).state));
}

TEST(StoredFormats, ACheckpointOfVersionTwoHasShards) {
  FolderDisk disk(source_path("tests/fixtures/checkpoint-2"));
  std::vector<Warning> warnings;
  EXPECT_TRUE(
      same_bits(CheckpointStore(disk).load(warnings).value_or(Checkpoint{}).state, three_tensors(2).state));
}

TEST(StoredFormats, AManifestOfVersionOneListsFilesAndWriters) {
  const std::map<std::string, std::string> expected = {{"step-000000001.safetensors", ""},
                                                       {"step-000000002.safetensors", "00000000000000ab"}};
  EXPECT_EQ(Manifest(source_path("tests/fixtures/manifest-1")).files(), expected);
}

}  // namespace
}  // namespace baton::test
