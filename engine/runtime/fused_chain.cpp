#include "baton/engine/runtime/fused_chain.h"

#include <algorithm>

namespace baton {

KernelCall PlacedKernel::call(const Moment& moment) const {
  const NodeArguments all(arguments);
  return {all.first(input_count), all.subspan(input_count), scratch, moment};
}

KernelCall FusedChain::Link::call(const Moment& moment) const {
  KernelCall own = first->call(moment);
  own.joined = joined;
  return own;
}

FusedChain::FusedChain(const PlacedKernel& alone) : links_{Link{&alone, {.run = alone.kernel->run}}} {}

FusedChain::FusedChain(const Chain& chain, std::span<const PlacedKernel> kernels,
                       const TensorReaders& readers) {
  for (std::span<const int> rest = chain; !rest.empty();
       rest = rest.subspan(1 + links_.back().joined.size())) {
    const PlacedKernel& first = kernels[rest.front()];
    const Kernel& kernel = *first.kernel;
    JoinedKernel joined = kernel.join ? kernel.join(readers.describe(rest)) : JoinedKernel{};
    BATON_CHECK(joined.follower_count < rest.size());
    if (joined.follower_count == 0) joined = {0, kernel.run, kernel.run_range};
    Link& added = links_.emplace_back(Link{&first, std::move(joined)});
    for (const int node : rest.subspan(1, added.kernel.follower_count))
      added.joined.emplace_back(kernels[node].arguments);
  }
}

void FusedChain::run(KernelCall call) const {
  const Moment& moment = call.moment;
  for (const PlacedKernel* reader : early_passes_) reader->kernel->early_pass.start(reader->call(moment));
  for (const Link& link : std::span(links_).subspan(1)) {
    if (link.first->kernel->start_ranges) link.first->kernel->start_ranges(link.call(moment));
  }
  const auto on_finished = [&](int64_t begin, int64_t end) { follow(moment, begin, end); };
  // By reference, so that nothing is allocated.
  const std::function<void(int64_t, int64_t)> followers = std::cref(on_finished);
  if (links_.size() > 1 || !early_passes_.empty()) call.followers = &followers;
  call.joined = links_.front().joined;
  links_.front().kernel.run(call);
}

void FusedChain::follow(const Moment& moment, int64_t begin, int64_t end) const {
  // Each kernel finds so many elements of the one before in the first cache.
  constexpr int64_t kPieceElements = 4096;
  for (; begin < end; begin += kPieceElements) {
    const int64_t piece_end = std::min(end, begin + kPieceElements);
    for (const Link& link : std::span(links_).subspan(1))
      link.kernel.run_range(link.call(moment), begin, piece_end);
    for (const PlacedKernel* reader : early_passes_)
      reader->kernel->early_pass.take(reader->call(moment), begin, piece_end);
  }
}

}  // namespace baton
