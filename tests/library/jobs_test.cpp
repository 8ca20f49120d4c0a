// The C API's jobs, and samples that a program supplies. tests/python/package_test.py runs each command.
#include <baton.h>

#include <atomic>
#include <cstring>

#include "baton/engine/data/arrays/array_file.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using Job = std::unique_ptr<baton_job, void (*)(baton_job*)>;

/// The workbench's arrays.
struct Supplier {
  explicit Supplier(const Workbench& bench)
      : x(read_array(bench / "x.npy").values), y(read_array(bench / "y.npy").values.cast(DType::i64)) {}

  static int load(void* context, size_t count, const int64_t* samples, const uint64_t* seeds,
                  void* const* values) {
    auto& self = *static_cast<Supplier*>(context);
    self.most_at_once = std::max(self.most_at_once.load(), count);
    for (size_t index = 0; index < count; ++index) {
      ++self.loads;
      const int64_t row = samples[index] % self.x.shape()[0];
      const std::span<const float> pixels = self.x.rows(row, 1).values<float>();
      float* picture = static_cast<float*>(values[0]) + (index * pixels.size());
      std::ranges::copy(pixels, picture);
      int64_t& label = static_cast<int64_t*>(values[1])[index] = self.y.values<int64_t>()[row];
      if (!self.change(samples[index], seeds[index], *picture, label)) return 1;
    }
    return 0;
  }

  void offer_to(baton_job* job) {
    const std::array names = {"input", "label"};
    const std::array types = {baton_tensor{BATON_FLOAT32, 3, x.shape().data() + 1},
                              baton_tensor{BATON_INT64}};
    const baton_samples samples{"mine", count, 2, names.data(), types.data(), load, this};
    ASSERT_EQ(baton_job_supply(job, &samples), BATON_OK) << baton_last_error();
  }

  Tensor x;
  Tensor y;
  int64_t count = x.shape()[0];
  std::atomic<int64_t> loads = 0;
  std::atomic<size_t> most_at_once = 0;
  /// Gets a sample's first pixel and its label, and returns whether the sample could be made.
  std::function<bool(int64_t, uint64_t, float&, int64_t&)> change = [](auto&&...) { return true; };
};

class Jobs : public ::testing::Test {
 protected:
  static Job open(const char* command, const Json& options) {
    baton_job* job = nullptr;
    if (baton_job_open(command, options.dump().c_str(), &job) != BATON_OK)
      throw std::runtime_error(baton_last_error());
    return {job, baton_job_close};
  }

  Job start(const std::string& out, Names changes = {}, bool resumes = false) {
    changes.emplace_back("data.train={supplied: mine}");
    Job job = open("run", {{"file", bench / "unwritten.yaml"},
                           {"text", kBranchingExperiment},
                           {"set", changes},
                           {"out", bench / out},
                           {"resume", resumes},
                           {"metrics", "127.0.0.1:0"}});
    supplier.offer_to(job.get());
    EXPECT_EQ(baton_job_start(job.get()), BATON_OK);
    return job;
  }

  /// Its result, or else its error.
  static std::string end_of(const Job& job) {
    const char* result = nullptr;
    return baton_job_wait(job.get(), &result, nullptr) == BATON_OK ? result : baton_last_error();
  }

  static Json next(const Job& job, const std::string& kind) {
    while (true) {
      const char* message = nullptr;
      EXPECT_EQ(baton_job_next(job.get(), 1000, &message), BATON_OK);
      if (message == nullptr) continue;
      Json parsed = Json::parse(message);
      if (parsed["event"] == kind || parsed["event"] == "ended") return parsed;
    }
  }

  Workbench bench;
  Supplier supplier{bench};
};

TEST_F(Jobs, SuppliedSamplesGiveTheBitsOfTheirFilesAndAreEachMadeOnce) {
  EXPECT_THAT(end_of(start("run", {"devices={d: {count: 2}}", "split=even"})),
              HasSubstr(R"("status":"finished")"));
  EXPECT_EQ(bench.summary("run")["stages"].size(), 2);
  EXPECT_TRUE(same_bits(bench.weights("run"), bench.train(kBranchingExperiment, "files")));
  // Three epochs, and some for the checksum.
  EXPECT_LE(supplier.loads, (3 * 43) + 32);
  EXPECT_GT(supplier.most_at_once, 4);
}

TEST_F(Jobs, SeedsDifferByEpochAndSurviveACrashAndAResume) {
  std::mutex mutex;
  std::set<uint64_t> seeds;
  supplier.change = [&](int64_t /*sample*/, uint64_t seed, float& pixel, int64_t& /*label*/) {
    pixel = static_cast<float>(seed % 100) / 100;
    const std::scoped_lock lock(mutex);
    seeds.insert(seed);
    return true;
  };
  end_of(start("whole", {"train.lr_schedule=constant"}));
  EXPECT_EQ(seeds.size(), (3 * 43) + 16);
  end_of(start("run", {"train.lr_schedule=constant", "train.epochs=2", "devices={d: {count: 2}}",
                       "split=even", "faults=[{at_step: 2, kill: d-1}]"}));
  EXPECT_EQ(bench.summary("run")["recoveries"], 1);
  end_of(start("run", {"train.lr_schedule=constant"}, true));
  EXPECT_TRUE(same_bits(bench.weights("run"), bench.weights("whole")));

  supplier.x.values<float>()[1] += 1;
  EXPECT_THAT(end_of(start("run", {"train.lr_schedule=constant", "train.epochs=4"}, true)),
              HasSubstr("the content of data.train.input has changed"));
  EXPECT_THAT(bench.baton({"run", bench / "run/experiment.yaml", "--resume"}).output,
              HasSubstr("the samples 'mine' come from a program"));
}

TEST_F(Jobs, ABadSampleFailsTheRunByItsNumber) {
  supplier.change = [](int64_t sample, uint64_t /*seed*/, float& /*pixel*/, int64_t& label) {
    if (sample == 42) label = 5;
    return true;
  };
  EXPECT_THAT(end_of(start("label")),
              HasSubstr("'label' of the supplied data 'mine' has the label 5 in sample 42"));
  supplier.change = [](int64_t sample, auto&&...) { return sample != 42; };
  EXPECT_THAT(end_of(start("missing")), HasSubstr("could not supply sample 42 of 'mine'"));
  bench.expect_no_agent_left("missing");
}

TEST_F(Jobs, LabelsAreNeitherDroppedNorAllMissing) {
  EXPECT_THAT(end_of(start("few", {"data.labelled=9"})), HasSubstr("cannot have 'labelled'"));
  supplier.change = [](int64_t /*sample*/, uint64_t /*seed*/, float& /*pixel*/, int64_t& label) {
    label = -100;
    return true;
  };
  EXPECT_THAT(end_of(start("none")), HasSubstr("every label in"));
}

TEST_F(Jobs, TheModelOfDataWithMoreElementsThanAnyTensorOpens) {
  end_of(start("run"));
  Json sources = Json::parse(bench.read("run/sources.json"));
  for (Json& field : sources["fields"]) field["shape"][0] = 1'000'000'000;
  bench.write("run/sources.json", sources.dump());
  EXPECT_EQ(end_of([&] {
              Job job = open("weights", {{"folder", bench / "run"}});
              baton_job_start(job.get());
              return job;
            }()),
            "{}");
}

TEST_F(Jobs, ATeacherOnSuppliedSamplesHasNoCache) {
  bench.train(kBranchingExperiment, "teacher");
  const Job job = start("run", {"models.teacher={run: teacher, frozen: true, cache: true}", "losses=[kd]"});
  EXPECT_THAT(next(job, "warning").value("text", ""), HasSubstr("a program supplies its input"));
}

TEST_F(Jobs, ClosingStopsARunAtACheckpoint) {
  Job job = start("run", {"train.epochs=1000000"});
  EXPECT_EQ(next(job, "step")["step"], 1);
  job.reset();
  EXPECT_EQ(bench.summary("run")["status"], "interrupted");
  EXPECT_FALSE(bench.events("run", "checkpoint").empty());
  bench.expect_no_agent_left("run");
}

TEST_F(Jobs, MisuseIsRefused) {
  baton_job* none = nullptr;
  EXPECT_EQ(baton_job_open("rnu", "{}", &none), BATON_ERROR_USAGE);
  EXPECT_THAT(baton_last_error(), HasSubstr("'run'"));
  EXPECT_EQ(baton_job_open("run", "{", &none), BATON_ERROR_SYNTAX);
  EXPECT_EQ(baton_job_open("run", R"({"file": "e.yaml", "resmue": true})", &none), BATON_ERROR_KEY);
  EXPECT_EQ(baton_job_start(none), BATON_ERROR_USAGE);
  const Job job = open("run", {{"file", bench / "missing.yaml"}});
  EXPECT_THAT(end_of(job), HasSubstr("has not been started"));
  const baton_samples empty{.name = "mine"};
  EXPECT_EQ(baton_job_supply(job.get(), &empty), BATON_ERROR_VALUE);
  ASSERT_EQ(baton_job_start(job.get()), BATON_OK);
  EXPECT_EQ(baton_job_start(job.get()), BATON_ERROR_USAGE);
  EXPECT_EQ(next(job, "step")["event"], "ended");
  EXPECT_EQ(baton_job_wait(job.get(), nullptr, nullptr), BATON_ERROR_FILE);
}

}  // namespace
}  // namespace baton::test
