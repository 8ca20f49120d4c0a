// Norms and updates, each in one kernel for all of a stage's tensors.
#pragma once

#include "baton/engine/backends/gpu/plain/plain.h"

namespace baton::gpu {

class Updater {
 public:
  Updater(Queue& queue, const PlainKernels& kernels) : queue_(queue), kernels_(kernels) {}

  /// These two give the squared norms as Queue::fetch() does: a double in each int64.
  Tensor take_norms(const std::vector<Tensor>& gradients);
  Tensor decide_update(const DeviceUpdate& update);
  void update(std::span<const ParameterUpdate> updates);

 private:
  /// A list of tensors on the device, with the kernel that goes through it. Both are made once.
  struct Listing {
    TensorList list{};
    std::vector<Tensor> buffers;
    Tensor squared_norms;
    Tensor scales;
    Tensor steps;
    std::shared_ptr<const Sequence> kernel;
  };

  /// The listing is new if it has no kernel. `purpose` tells lists of the same tensors apart.
  Listing& listing_of(std::vector<ListedTensor> tensors, const std::string& purpose);
  Listing& norms_of(std::vector<ListedTensor> tensors, int groups, double clip_norm);
  /// Uploads the rules, and gives the kernel that follows them.
  std::shared_ptr<const Sequence> steps_of(const DeviceUpdate& update, const std::byte* scales);
  void bound_listings();

  Queue& queue_;
  const PlainKernels& kernels_;
  std::map<std::string, Listing> listings_;
};

}  // namespace baton::gpu
