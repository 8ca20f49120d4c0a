// A file has four 64-bit numbers: the version, the bytes of the targets, the count of the numbers that hold
// the answers, and a checksum of both. The answers follow, each as its sample, its length and its tokens, and
// then the targets.
#include "baton/orchestrator/run/kept_caches.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/file_values.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

/// It is part of the name too, so files of other versions are never opened, and age out.
constexpr int64_t kKeptCacheVersion = 1;
constexpr const char* kKeptCacheExtension = ".baton-targets";
constexpr int64_t kHeaderNumbers = 4;

/// Sums up what the graphs that fill a cache compute, and from what. The names of models, weights and terms,
/// and the places of the operations, do not count, since they change with the student.
class CacheKey {
 public:
  explicit CacheKey(const Objective& objective) : objective_(objective) {}

  Checksum& sum() { return sum_; }

  void add(const Graph& graph) {
    for (const Lane& lane : graph.lanes) sum_.add(fmt::format("{} x {}", lane.micro_batches, lane.samples));
    std::map<TensorId, size_t> numbers;
    const auto add_tensor = [&](TensorId id) {
      const auto [number, is_new] = numbers.try_emplace(id, numbers.size());
      sum_.add(std::to_string(number->second));
      if (is_new) add_source(graph.tensors[id]);
    };
    for (const Node& node : graph.nodes) {
      sum_.add(node.primitive->name);
      for (const auto& [name, value] : node.attributes.all()) add_attribute(name, value);
      std::ranges::for_each(node.inputs, add_tensor);
      std::ranges::for_each(node.outputs, add_tensor);
    }
    for (const Output& output : graph.outputs) add_tensor(output.tensor);
  }

 private:
  void add_attribute(const std::string& name, const Attribute& attribute) {
    sum_.add(name);
    std::visit(Overloaded{[&](const Tensor& tensor) { sum_.add(tensor); },
                          [&]<typename T>(const std::vector<T>& values) {
                            sum_.add(fmt::format("{}", fmt::join(values, ",")));
                          },
                          [&](const auto& value) { sum_.add(fmt::format("{}", value)); }},
               attribute);
  }

  void add_source(const TensorInfo& tensor) {
    sum_.add(to_string(tensor.type));
    if (tensor.role == Role::constant) sum_.add(tensor.value);
    const Field* field = tensor.role == Role::input ? objective_.data.find(tensor.name) : nullptr;
    if (field == nullptr && !is_state(tensor.role)) return;
    const auto [known, is_new] = contents_.try_emplace(tensor.name);
    if (is_new && field != nullptr) {
      known->second =
          Checksum().add(std::to_string(field->checksum())).add(to_json_text(field->encoding)).text();
    } else if (is_new) {
      known->second = Checksum().add(stored_form(objective_.model.weights.at(tensor.name).value)).text();
    }
    sum_.add(known->second);
  }

  const Objective& objective_;
  Checksum sum_;
  /// By the name of a field or a weight.
  std::map<std::string, std::string> contents_;
};

int64_t content_checksum(const Tensor& answers, const Tensor& targets) {
  return static_cast<int64_t>(Checksum().add(answers).add(targets).value());
}

void make_room_beside(const std::filesystem::path& file, int64_t free_bytes) {
  std::multimap<time_t, std::pair<std::filesystem::path, int64_t>, std::greater<>> by_last_use;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(file.parent_path(), ignored)) {
    struct stat status {};
    if (entry.path().extension() == kKeptCacheExtension && stat(entry.path().c_str(), &status) == 0)
      by_last_use.emplace(status.st_atime, std::pair{entry.path(), status.st_size});
  }
  for (const auto& [time, other] : by_last_use) {
    free_bytes -= other.second;
    // A run that still reads it has it open, and goes on.
    if (free_bytes < 0) std::filesystem::remove(other.first, ignored);
  }
}

}  // namespace

std::filesystem::path kept_cache_file(const Experiment& experiment, const Segment& filling,
                                      const std::string& arithmetic) {
  const Phase& phase = *filling.phase;
  const auto is_secret = [](const Node& node) {
    return node.primitive->name == "AddNoise" && !node.attributes.flag("seeded");
  };
  if (phase.cache.folder.empty() || std::ranges::any_of(filling.graphs[0].nodes, is_secret)) return {};
  CacheKey key(phase.objective);
  key.sum()
      .add(std::to_string(kKeptCacheVersion))
      .add(arithmetic)
      .add(std::as_bytes(std::span(phase.objective.data.lengths)));
  for (const Graph& graph : filling.graphs) key.add(graph);
  if (const AnswerWriter* writer = phase.teacher_writer.get())
    key.sum().add(fmt::format("{} {}", writer->most_tokens, writer->temperature > 0 ? experiment.seed : 0));
  return phase.cache.folder / (key.sum().text() + kKeptCacheExtension);
}

std::optional<KeptCache> open_kept_cache(const std::filesystem::path& file, size_t target_bytes) {
  try {
    const auto values = std::make_shared<FileValues>(file);
    const Tensor header = refer_to({DType::i64, {kHeaderNumbers}}, values).clone();
    const std::span<const int64_t> numbers = header.values<int64_t>();
    const uint64_t before_targets = values->file().size() - target_bytes;
    if (numbers[0] != kKeptCacheVersion || std::cmp_not_equal(numbers[1], target_bytes) ||
        values->file().size() < target_bytes + header.type().bytes() ||
        std::cmp_not_equal(numbers[2], (before_targets / sizeof(int64_t)) - kHeaderNumbers))
      return std::nullopt;
    const Tensor answers = refer_to({DType::i64, {numbers[2]}}, values, header.type().bytes()).clone();
    KeptCache cache{.targets = refer_to({DType::u8, {numbers[1]}}, values, before_targets)};
    if (content_checksum(answers, cache.targets) != numbers[3]) return std::nullopt;
    for (std::span<const int64_t> rest = answers.values<int64_t>(); !rest.empty();
         rest = rest.subspan(2 + rest[1])) {
      if (rest.size() < 2 || rest[1] < 1 || rest[1] > std::ssize(rest) - 2) return std::nullopt;
      cache.answers[rest[0]].assign(rest.begin() + 2, rest.begin() + 2 + rest[1]);
    }
    // Only the time of access, since another run that reads it would take a later time of change for damage.
    const std::array<timespec, 2> times = {{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
    futimens(values->file().descriptor(), times.data());
    return cache;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_kept_cache(const std::filesystem::path& file, const KeptCache& cache, int64_t folder_bytes) {
  Ints numbers;
  for (const auto& [sample, answer] : cache.answers) {
    numbers.insert(numbers.end(), {sample, std::ssize(answer)});
    numbers.insert(numbers.end(), answer.begin(), answer.end());
  }
  const Tensor answers = Tensor::integers({std::ssize(numbers)}, numbers);
  const Tensor header =
      Tensor::integers({kHeaderNumbers}, {kKeptCacheVersion, cache.targets.elements(), answers.elements(),
                                          content_checksum(answers, cache.targets)});
  make_folder(file.parent_path());
  make_room_beside(file, folder_bytes - cache.targets.elements());
  write_tensors(file, {header, answers, cache.targets}, Readers::owner);
}

}  // namespace baton
