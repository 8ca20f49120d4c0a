// The key `privacy.secure_aggregation`. Whatever would let the orchestrator see one client's weights is an
// error.
#include <algorithm>
#include <cmath>

#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// Null if it is off.
Setting* secure_setting(Experiment& experiment) {
  Setting* section = experiment.document.find("privacy");
  Setting* setting =
      section == nullptr ? nullptr : section->allow({"dp", "secure_aggregation"}).find("secure_aggregation");
  return setting != nullptr && (setting->is_map() || setting->boolean()) ? setting : nullptr;
}

Error insecure(const Setting& setting, std::string_view why) {
  return error(Code::value, "secure aggregation cannot be had, since {}", why).at(setting.key_where());
}

void check_method(const Clients& clients, const Setting& setting, bool protects_clients) {
  if (clients.control != Clients::Control::none) throw insecure(setting, "a 'control' sums nothing");
  if (clients.scheme == Clients::Scheme::relay)
    throw insecure(setting, "in a relay each client's weights go to the next")
        .hint("use the scheme fedavg, splitfed_v1 or splitfed_v2");
  if (clients.are_in_lock_step())
    throw insecure(setting, "'data_parallel' uploads each step's gradients as they are")
        .hint("the scheme fedavg with 'average_every: 1' comes closest");
  if (clients.aggregation.kind != AggregationRule::Kind::mean)
    throw insecure(setting, "any 'aggregate' but the mean must see each client's weights");
  if (clients.aggregation.has_variates)
    throw insecure(setting, "the orchestrator works out 'control_variates' from each client's weights");
  if (clients.buffer > 0)
    throw insecure(setting, "with a 'buffer' the clients of a round are not known ahead");
  if (clients.has_workers)
    throw insecure(setting, "one of the 'workers' would hold the secrets of many clients");
  if (clients.quorum && clients.fraction < 1)
    throw insecure(setting, "a site that comes late would change which 'fraction' a replayed round has")
        .hint("leave out 'quorum' or 'fraction'");
  if (protects_clients && clients.fraction < 1)
    throw insecure(setting,
                   "differential privacy draws a 'fraction' by chance, which may be a single client");
  if (protects_clients && clients.scheme != Clients::Scheme::fedavg)
    throw insecure(
        setting,
        "for differential privacy each client must clip all of its change, and so hold the whole model")
        .hint("use the scheme fedavg");
}

}  // namespace

void read_secure_aggregation(Experiment& experiment) {
  Setting* setting = secure_setting(experiment);
  if (setting == nullptr) return;
  if (!experiment.clients) throw insecure(*setting, "there are no clients");
  Clients& clients = *experiment.clients;
  Setting* dp = experiment.document.at("privacy").find("dp");
  const Setting* unit = dp == nullptr ? nullptr : dp->find("unit");
  check_method(clients, *setting, unit != nullptr && unit->text() == "client");
  const int64_t places = std::llround(clients.fraction * static_cast<double>(clients.members.size()));
  if (places < 2) throw insecure(*setting, "a round has only one client, whose weights would be the sum");
  const int64_t least = (places / 2) + 1;
  const Setting* stated = setting->is_map() ? setting->allow({"threshold"}).find("threshold") : nullptr;
  const int64_t threshold = stated == nullptr ? least : stated->integer();
  if (threshold < least || threshold > places)
    throw stated
        ->fault(Code::value, "the 'threshold' must be from {} to {}, the clients of a round", least, places)
        .hint("it must be over half of them, or two groups could each unmask the same round");
  clients.secure_threshold = static_cast<int>(threshold);
  if (clients.quorum && *clients.quorum < threshold)
    throw insecure(*setting,
                   fmt::format("a 'quorum' of {} is below its threshold of {}", *clients.quorum, threshold));
}

// Each client's optimizer state stays on the device that has computed it, so no stage that is averaged can
// move.
void pin_secure_stages(Experiment& experiment) {
  const Setting* setting = secure_setting(experiment);
  if (setting == nullptr) return;
  if (experiment.placement.empty())
    throw insecure(*setting,
                   "the planner could move the cut, while the optimizer's state must stay where it is")
        .hint(fmt::format("write a placement, such as [{{device: {}, until: LAYER}}, {{device: SERVER}}]",
                          experiment.clients->group));
  if (experiment.clients->scheme != Clients::Scheme::splitfed_v1) return;
  for (PlacedStage& stage : experiment.placement) stage.pinned = true;
}

}  // namespace baton
