#include <algorithm>
#include <unordered_map>
#include "baton/engine/onnx/passes.h"

namespace baton {
namespace {

class Sorter {
 public:
  explicit Sorter(const ModelFile& file) : file_(file), operations_(file.model.operations) {
    for (size_t index = 0; index < operations_.size(); ++index) {
      for (const std::string& name : operations_[index].outputs) {
        if (name.empty() || (!is_source(name) && producers_.emplace(name, index).second)) continue;
        throw error(Code::data, "it defines the tensor '{}' twice, once in {}", name,
                    operations_[index].label);
      }
    }
  }

  std::vector<size_t> sort() {
    std::vector<size_t> ends;
    for (const std::string& name : file_.model.outputs) {
      if (const auto producer = producer_of(name, "the graph's output")) ends.push_back(*producer);
    }
    std::vector<bool> reads_data(operations_.size());
    std::vector<size_t> roots;
    for (const size_t index : after_their_inputs(ends)) {
      reads_data[index] = std::ranges::any_of(operations_[index].inputs, [&](const std::string& name) {
        const auto found = producers_.find(name);
        return found == producers_.end() ? file_.model.declared.contains(name) : reads_data[found->second];
      });
      if (reads_data[index]) roots.push_back(index);
    }
    std::ranges::sort(roots);
    roots.insert(roots.end(), ends.begin(), ends.end());
    return after_their_inputs(roots);
  }

 private:
  bool is_source(const std::string& name) const {
    return file_.model.weights.contains(name) || file_.model.declared.contains(name);
  }

  std::optional<size_t> producer_of(const std::string& name, const std::string& reader) const {
    if (const auto found = producers_.find(name); found != producers_.end()) return found->second;
    if (is_source(name) || file_.foreign_types.contains(name)) return std::nullopt;
    throw error(Code::data, "nothing defines the tensor '{}', which is needed for {}", name, reader);
  }

  /// Depth first, with a stack of its own because a graph may be very deep.
  std::vector<size_t> after_their_inputs(const std::vector<size_t>& roots) const {
    enum class Mark : uint8_t { unseen, open, done };
    std::vector<Mark> marks(operations_.size());
    std::vector<size_t> order;
    std::vector<std::pair<size_t, size_t>> stack;  // an operation and its next input
    const auto enter = [&](size_t index) {
      if (marks[index] == Mark::open)
        throw error(Code::data, "its graph has a cycle through {}", operations_[index].label);
      if (marks[index] == Mark::done) return;
      marks[index] = Mark::open;
      stack.emplace_back(index, 0);
    };
    for (const size_t root : roots) {
      for (enter(root); !stack.empty();) {
        const size_t index = stack.back().first;
        const Operation& operation = operations_[index];
        if (const size_t next = stack.back().second++; next < operation.inputs.size()) {
          const std::string& name = operation.inputs[next];
          if (const auto producer = name.empty() ? std::nullopt : producer_of(name, operation.label))
            enter(*producer);
          continue;
        }
        marks[index] = Mark::done;
        order.push_back(index);
        stack.pop_back();
      }
    }
    return order;
  }

  const ModelFile& file_;
  const std::vector<Operation>& operations_;
  std::unordered_map<std::string, size_t> producers_;
};

}  // namespace

void order_operations(ModelFile& file) {
  Model& model = file.model;
  std::vector<Operation> ordered;
  std::set<std::string> read(model.outputs.begin(), model.outputs.end());
  for (const size_t index : Sorter(file).sort()) {
    const Operation& operation = ordered.emplace_back(std::move(model.operations[index]));
    read.insert(operation.inputs.begin(), operation.inputs.end());
  }
  read.erase("");
  for (Operation& operation : ordered) {
    // Optional outputs that nothing reads need not be supported.
    if (operation.type == "Split" || operation.type == "TopK") continue;
    for (std::string& name : std::span(operation.outputs).subspan(1)) name = read.contains(name) ? name : "";
    while (operation.outputs.back().empty()) operation.outputs.pop_back();
  }
  model.operations = std::move(ordered);
  model.drop_unread_weights();
  std::erase_if(model.inputs, [&](const std::string& name) { return !read.contains(name); });
  std::erase_if(model.declared, [&](const auto& entry) { return !read.contains(entry.first); });
  std::erase_if(file.foreign_types, [&](const auto& entry) { return !read.contains(entry.first); });
}

}  // namespace baton
