#include "baton/engine/runtime/module.h"

#include <algorithm>
#include <cstring>
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/platform/shared_memory.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

constexpr std::string_view kStepName = "/step";
constexpr std::string_view kErrorSuffix = "/error";

TensorMap cloned(TensorMap tensors) {
  for (auto& entry : tensors) entry.second = entry.second.clone();
  return tensors;
}

/// `others` are the saved tensors that are no weights. A parameter has all of its optimizer's state, or none.
void require_own_state(const Names& others, const Model& model, const Optimizer& optimizer) {
  std::set<std::string> foreign(others.begin(), others.end());
  foreign.erase(std::string(kStepName));
  for (const auto& entry : model.weights) {
    const Names kept = optimizer.state_names(entry.first);
    if (!std::ranges::all_of(kept, [&](const std::string& name) { return foreign.contains(name); })) continue;
    for (const std::string& name : kept) foreign.erase(name);
  }
  if (foreign.empty()) return;
  throw error(Code::data, "the saved state is that of another model or optimizer: it has {}",
              quoted_list({foreign.begin(), foreign.end()}, 4))
      .hint("to start from its weights alone, give the file as the model's 'weights'");
}

/// Shared weights lie in the order of their names, each aligned, behind a checksum of all names and types.
std::string shared_header(const TensorMap& state) {
  Checksum sum;
  for (const auto& [name, value] : state) sum.add(name + to_string(value.type()));
  return "baton-weights-1 " + sum.text();
}

size_t shared_bytes(const TensorMap& state) {
  size_t bytes = kAlignment;
  for (const auto& entry : state) bytes += aligned(entry.second.type().bytes());
  return bytes;
}

}  // namespace

Module::Module(Model model, const ModuleOptions& options)
    : model_(std::move(model)),
      input_gradients_(options.input_gradients),
      structural_(structural_tensors(model_)),
      backend_(make_backend(options.backend, options.threads)),
      stage_(std::make_unique<Stage>(*backend_, StageOptions{.seed = options.seed,
                                                             .optimizers = {{{"", options.optimizer}}},
                                                             .fetched = references_among(model_.state()),
                                                             .avoids_copies = options.avoids_copies})),
      optimizer_(options.optimizer) {
  for (const auto& [name, value] : model_.state()) stage_->restore(name, value);
}

Module::Module(Module&& other) noexcept = default;
Module::~Module() = default;

Graph Module::build(const TensorMap& inputs, Mode mode) const {
  Builder builder;
  Lowering lowering(builder, model_, mode);
  Values sources;
  for (const std::string& name : model_.inputs) {
    const Tensor& given = inputs.at(name);
    sources.push_back(structural_.contains(name) ? builder.constant(given.clone())
                                                 : builder.input(name, given.type()));
    lowering.bind(name, sources.back());
  }
  lowering.run(model_.outputs);
  std::vector<Seed> seeds;
  builder.cursor().pass = Pass::backward;
  for (const std::string& name : model_.outputs) {
    const Value output = lowering.value(name);
    builder.output(OutputKind::result, name, output);
    if (mode == Mode::evaluation || output.dtype() != DType::f32) continue;
    seeds.push_back({output, builder.input(name + std::string(kErrorSuffix), output.type())});
  }
  const Values gradients = differentiate(builder, seeds, input_gradients_ ? sources : Values{});
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) builder.output(OutputKind::result, model_.inputs[i], gradients[i]);
  }
  return multiply_in_integers(builder.finish(), model_.quantized_weights());
}

TensorMap Module::run(Pass pass, const TensorMap& inputs) {
  const TaskCall call{last_.graph, last_.step, pass,
                      pass == Pass::forward || pass == Pass::backward ? 0 : -1};
  last_.pass = Pass::prepare;
  TensorMap results;
  for (const Produced& produced : stage_->run(call, inputs))
    results[produced.output.name] = produced.is_borrowed ? produced.value.clone() : produced.value;
  last_.pass = pass;
  return results;
}

void Module::require(Pass done, std::string_view call) const {
  if (last_.pass == done) return;
  throw error(Code::usage, "{}() must follow {}", call,
              done == Pass::forward ? "forward() in training mode" : "backward()");
}

TensorMap Module::forward(const TensorMap& inputs, Mode mode) {
  std::string key = mode == Mode::training ? "training" : "evaluation";
  for (const std::string& name : model_.inputs) {
    if (!inputs.contains(name))
      throw error(Code::data, "input '{}' is missing", name).hint(suggest(name, keys_of(inputs)));
    key += to_string(inputs.at(name).type());
    const auto bytes = inputs.at(name).bytes();
    if (structural_.contains(name)) key.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  const auto lock = lock_weights(false);
  if (!graphs_.contains(key)) graphs_[key] = stage_->add_graph(build(inputs, mode));
  last_.graph = graphs_[key];
  inputs_ = inputs;
  TensorMap outputs = run(Pass::prepare, inputs);
  outputs.merge(run(Pass::forward, inputs));
  for (const auto& [name, value] : outputs) output_types_[name] = value.type();
  if (mode == Mode::evaluation) last_.pass = Pass::prepare;
  return outputs;
}

TensorMap Module::backward(const TensorMap& external_errors) {
  require(Pass::forward, "backward");
  for (const auto& [name, type] : output_types_) {
    const auto given = external_errors.find(name);
    if (given != external_errors.end() && given->second.type() != type)
      throw error(Code::shape, "the external error of '{}' must be {}, but is {}", name, to_string(type),
                  to_string(given->second.type()));
  }
  for (const auto& [name, value] : external_errors) inputs_[name + std::string(kErrorSuffix)] = value;
  const TensorMap inputs = std::exchange(inputs_, {});
  TensorMap gradients = run(Pass::backward, inputs);
  run(Pass::finish, {});
  return gradients;
}

TensorMap Module::gradients() const {
  require(Pass::finish, "gradients");
  return cloned(stage_->gradients(last_.graph));
}

double Module::gradient_norm() {
  require(Pass::finish, "gradient_norm");
  return total_norm(stage_->gradient_norms(stage_->changes(last_.graph)));
}

void Module::update(double rate, float gradient_scale) {
  require(Pass::finish, "update");
  const auto lock = lock_weights(true);
  if (!std::exchange(owns_weights_, true)) {
    for (auto& [name, weight] : model_.weights) {
      if (weight.role == Role::parameter || weight.role == Role::statistic)
        stage_->restore(name, weight.value = weight.value.clone());
    }
  }
  stage_->update(stage_->changes(last_.graph), {{rate, gradient_scale}});
  last_ = {.step = last_.step + 1};
}

TensorMap Module::save() const {
  TensorMap saved = cloned(stage_->state());
  saved[std::string(kStepName)] = Tensor::integers({}, {last_.step});
  return saved;
}

void Module::restore(const TensorMap& saved) {
  const auto lock = lock_weights(true);
  TensorMap copy = cloned(saved);
  Model restored = model_;
  require_own_state(assign_weights(restored, copy), restored, optimizer_);
  model_ = std::move(restored);
  owns_weights_ = true;
  last_ = {.step = 1};
  if (const auto step = copy.find(kStepName); step != copy.end()) {
    last_.step = static_cast<int64_t>(step->second.at(0));
    copy.erase(step);
  }
  stage_->clear_state();
  for (const auto& [name, value] : copy) stage_->restore(name, value);
  if (shared_) move_weights(*shared_);
}

std::unique_lock<SharedMemory> Module::lock_weights(bool writes) {
  if (writes && shared_ && !shared_->is_writable())
    throw error(Code::usage, "the model is attached to another's weights, and cannot change them");
  return shared_ && writes == shared_->is_writable() ? std::unique_lock(*shared_)
                                                     : std::unique_lock<SharedMemory>();
}

void Module::move_weights(const SharedMemory& memory) {
  size_t offset = kAlignment;
  for (const auto& [name, value] : model_.state()) {
    const Tensor shared(value.type(), {memory.data(), memory.data().get() + offset});
    if (memory.is_writable()) shared.assign(value);
    stage_->restore(name, model_.weights.at(name).value = shared);
    offset += aligned(value.type().bytes());
  }
  owns_weights_ = true;
}

int Module::share() {
  if (shared_) return shared_->descriptor();
  if (backend_->memory() != nullptr) throw error(Code::unsupported, "weights on a GPU cannot be shared");
  shared_ = std::make_unique<SharedMemory>(shared_bytes(model_.state()));
  std::ranges::copy(shared_header(model_.state()), reinterpret_cast<char*>(shared_->data().get()));
  move_weights(*shared_);
  return shared_->descriptor();
}

void Module::attach(int descriptor) {
  if (backend_->memory() != nullptr) throw error(Code::unsupported, "weights on a GPU cannot be shared");
  std::unique_ptr<SharedMemory> memory = SharedMemory::attach(descriptor);
  const std::string header = shared_header(model_.state());
  if (memory->size() != shared_bytes(model_.state()) ||
      std::memcmp(memory->data().get(), header.data(), header.size()) != 0)
    throw error(Code::shape, "the shared weights are not those of this model")
        .hint("give both processes the same description");
  stage_->clear_state();
  last_.pass = Pass::prepare;
  move_weights(*memory);
  shared_ = std::move(memory);
}

}  // namespace baton
