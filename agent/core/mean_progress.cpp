#include "baton/agent/core/mean_progress.h"

#include <algorithm>

#include "baton/engine/graph/shared_sums.h"

namespace baton {
namespace {

Names slices_read_by(const MeanJob& job, const MeanLayouts& layouts) {
  const auto& share = std::get<ShareMean>(job.order.work);
  Names names;
  for (int kind = 0; kind < std::ssize(layouts); ++kind) {
    const Slicing slicing = layouts.at(kind).among(job.order.clients.size());
    for (int client = 0; client < slicing.slices; ++client) {
      if (job.step == MeanJob::Step::average && share.samples[client] > 0 && slicing.size(job.place) > 0)
        names.push_back(partial_slice_name(client, kind));
      if (job.step == MeanJob::Step::hold && slicing.size(client) > 0)
        names.push_back(total_slice_name(kind, client));
    }
  }
  return names;
}

}  // namespace

std::optional<MeanJob> MeanProgress::next(const PlanOutline& plan, const Order& order, Inbox& inbox) {
  if (!next_) return std::nullopt;
  const auto place = static_cast<int>(std::ranges::find(order.clients, plan.device) - order.clients.begin());
  MeanJob job{.step = *next_, .order = order, .place = place};
  const Names awaited = slices_read_by(job, plan.means.value());
  // They belong to no one stage, and come as if for the first.
  TensorMap& arrived = inbox[{0, kOncePerStep}];
  if (!std::ranges::all_of(awaited, [&](const std::string& name) { return arrived.contains(name); }))
    return std::nullopt;
  for (const std::string& name : awaited) job.slices.insert(arrived.extract(name));
  next_.reset();
  if (job.step == MeanJob::Step::cut) next_ = MeanJob::Step::average;
  if (job.step == MeanJob::Step::average) next_ = MeanJob::Step::hold;
  return job;
}

}  // namespace baton
