// The interface between the runtime and the code that computes. A back end says what it supports, then
// prepares kernels that run over buffers planned by someone else.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "baton/engine/base/attributes.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/graph/graph.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

/// All that a kernel's arithmetic may depend on.
struct KernelRequest {
  std::string_view primitive;
  const Attributes& attributes;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

/// Where in the run a kernel is called. Only dropout, noise and accumulation look at it.
struct Moment {
  uint64_t seed = 0;
  int64_t step = 0;
  MicroBatch micro_batch;
  /// The seed of noise, which is the device's own.
  uint64_t secret = 0;
};

struct KernelCall {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* scratch = nullptr;
  const Moment& moment;
  /// The element-wise kernels that follow this one, if any.
  const std::function<void(int64_t, int64_t)>* followers = nullptr;

  /// These elements of the first output are final, and the kernel will not touch them again. Any thread may
  /// say so.
  void finished(int64_t begin, int64_t end) const {
    if (followers != nullptr) (*followers)(begin, end);
  }

  template <typename T = float>
  const T* in(size_t index) const {
    return reinterpret_cast<const T*>(inputs[index]);
  }
  template <typename T = float>
  T* out(size_t index = 0) const {
    return reinterpret_cast<T*>(outputs[index]);
  }
  float* scratch_floats() const { return reinterpret_cast<float*>(scratch); }
};

struct Kernel {
  std::function<void(const KernelCall&)> run;
  size_t scratch_bytes = 0;
  /// The kernel is still right when its first output takes the place of an input of the same type.
  bool in_place = false;
  /// It calls finished() once for each element of its first output.
  bool announces = false;
  /// For an element-wise kernel: computes some of its elements on the calling thread, with the bits that
  /// `run` gives them.
  std::function<void(const KernelCall&, int64_t begin, int64_t end)> run_range;
};

/// Used by one thread at a time. It must outlive its kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  /// What it computes on. Back ends with the same name and processor give the same bits.
  virtual std::string processor() const = 0;
  virtual bool supports(std::string_view primitive) const = 0;
  virtual Kernel prepare(const KernelRequest& request) = 0;
  /// Not finite if any value is not.
  virtual double squared_norm(std::span<const float> values) = 0;
  virtual void update(const UpdateRule& rule, const UpdateBuffers& buffers) = 0;
  /// Frees what its library has kept in case the same kernels are prepared again.
  virtual void forget_kernels() = 0;
};

/// The back ends in this build, the fastest first.
Names backend_names();

/// `name` is one of backend_names(), or "auto" for the first.
std::unique_ptr<Backend> make_backend(std::string_view name, int threads);

}  // namespace baton
