// A model to drive by hand, for library users: forward, backward from external errors, update, save and
// restore. It is one stage with one micro-batch a step. Each new set of input shapes compiles once and is
// cached.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "baton/engine/model/model.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

class Backend;
class SharedMemory;
class Stage;

struct ModuleOptions {
  std::string backend = "auto";
  int threads = 1;
  uint64_t seed = 0;
  Optimizer optimizer;
  /// Whether backward() returns the gradients of the float inputs. The first stage of a split has no use for
  /// them.
  bool input_gradients = true;
  /// Kernels work on the caller's inputs and on the tensors that are returned. After a training forward(),
  /// both must then stay unchanged until backward() has returned.
  bool avoids_copies = false;
};

class Module {
 public:
  /// The model's own weights never change: the first update works on a copy. Weights that are references are
  /// read whenever a kernel needs them, which is slower, and takes next to no memory.
  explicit Module(Model model, const ModuleOptions& options = {});
  Module(Module&& other) noexcept;
  ~Module();

  const Model& model() const { return model_; }

  /// Inputs and outputs go by the model's names. An input that decides a shape compiles again for each value.
  TensorMap forward(const TensorMap& inputs, Mode mode = Mode::training);
  /// After a training forward(): takes the gradient of each float output, and returns those of the inputs.
  TensorMap backward(const TensorMap& external_errors);
  /// After backward(): copies of the parameters' gradients.
  TensorMap gradients() const;
  /// After backward(): their norm, which is not finite if any of them is not.
  double gradient_norm();
  /// After backward(): one optimizer step, which also moves the running statistics.
  void update(double rate, float gradient_scale = 1);

  /// A copy of everything that training needs to go on: weights, statistics, optimizer state and the step.
  TensorMap save() const;
  void restore(const TensorMap& saved);

  /// Moves the weights to a file in memory, where training goes on, and returns its descriptor.
  int share();
  /// From now on it only infers, from the weights that a module of the same model shares in another process.
  void attach(int descriptor);

 private:
  /// The last task that ran. Its pass is prepare if no training step is under way.
  struct LastTask {
    int graph = 0;
    int64_t step = 1;
    Pass pass = Pass::prepare;
  };

  Graph build(const TensorMap& inputs, Mode mode) const;
  TensorMap run(Pass pass, const TensorMap& inputs);
  void require(Pass done, std::string_view call) const;
  /// Points the weights at their places in the shared memory, after copying them there if it is writable.
  void move_weights(const SharedMemory& memory);
  std::unique_lock<SharedMemory> lock_weights(bool writes);

  Model model_;
  bool input_gradients_;
  std::set<std::string> structural_;
  bool owns_weights_ = false;
  std::unique_ptr<SharedMemory> shared_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stage> stage_;
  std::map<std::string, int> graphs_;
  LastTask last_;
  /// The backward task may read them.
  TensorMap inputs_;
  std::map<std::string, TensorType> output_types_;
  Optimizer optimizer_;
};

}  // namespace baton
