#include "baton/protocol/messages/party.h"

#include "baton/engine/base/error.h"

namespace baton {

Party Party::device(std::string name) {
  BATON_CHECK(!name.empty());
  Party party;
  party.device_ = std::move(name);
  return party;
}

const std::string& Party::name() const {
  BATON_CHECK(device_.has_value());
  return *device_;
}

std::string Party::label() const { return device_.value_or(kOrchestratorLabel); }

std::string Party::in_words() const { return device_ ? "'" + *device_ + "'" : "the orchestrator"; }

}  // namespace baton
