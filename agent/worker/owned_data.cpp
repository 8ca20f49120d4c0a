#include "baton/agent/worker/owned_data.h"

#include "baton/agent/worker/owner_rules.h"
#include "baton/agent/worker/tell.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/model/objective.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// For errors that quote the data, and so must not go to the orchestrator.
void tell_owner(const Error& failure) { tell(failure.render()); }

void check_all_labels(const DataBlock& data, const Loss& loss) {
  BATON_CHECK(data[kTraining].find(loss.item_field) != nullptr);
  try {
    for (const Dataset& source : data) check_labels(loss, source, "the model");
    if (labels_repeat_input(loss, data[kTraining])) tell(Warning{.message = kUnshiftedLabels}.render());
  } catch (const Error& failure) {
    tell_owner(failure);
    throw error(failure.code(),
                "its '{}' does not fit the {} classes of the loss '{}'; its agent's output says where",
                loss.item_field, loss.classes, loss.name);
  }
}

}  // namespace

DataAccess OwnedData::access_to_files(std::vector<Warning>& warnings) const {
  return {.locate = [&rules = limits_.owner](const std::string& name) { return locate_data(rules, name); },
          .warnings = warnings,
          .confide = tell_owner};
}

Description OwnedData::survey(const Describe& request) const {
  std::vector<Warning> warnings;
  const Preparation found = survey_request(request, access_to_files(warnings));
  refuse_telling_survey(limits_.owner, found);
  return describe_survey(found);
}

DataBlock OwnedData::read(const Describe& request) const {
  std::vector<Warning> warnings;
  CheckedPictures checked = CheckedPictures::load(limits_.checked_pictures);
  const auto remember_pictures = [&] {
    if (checked.has_grown()) CheckedPictures::save(limits_.checked_pictures, checked.text());
  };
  DataAccess access = access_to_files(warnings);
  access.checked_pictures = &checked;
  DataBlock data;
  try {
    data = read_request(request, access);
  } catch (const Error&) {
    // The owner will mend the bad file and try again, and need not wait for the sound ones twice.
    remember_pictures();
    throw;
  }
  remember_pictures();
  for (const Warning& warning : warnings) tell(warning.render());
  return take_share(data, request);
}

// Samples that are not in memory are loaded on the prefetcher's thread too, while the engine's waits for
// them.
void OwnedData::count_loading_as_work(DataBlock& data) {
  for (Dataset& source : data) {
    for (Field& field : source.fields) {
      if (!field.load) continue;
      field.load = [load = std::move(field.load), &work = work_](int64_t row, const Draw& draw,
                                                                 const Tensor& out) {
        const WorkCounter::Reading reading(work);
        load(row, draw, out);
      };
    }
  }
}

Description OwnedData::describe(const Describe& request) {
  const WorkCounter::Reading reading(work_);
  refuse_kept_id(limits_.owner, request);
  // The old data goes first, since there may be no room for both.
  feeder_.reset();
  loaded_.reset();
  if (request.surveys) return survey(request);
  DataBlock data = read(request);
  std::set<std::string> kept_fields = fields_to_keep(limits_.owner, data);
  Description description = describe_block(data, request);
  count_loading_as_work(data);
  loaded_ = Loaded{.request = request,
                   .data = std::move(data),
                   .checksum = checksum_of(description),
                   .kept_fields = std::move(kept_fields)};
  return description;
}

void OwnedData::adopt(const Plan& plan) {
  feeder_.reset();
  if (!plan.feeding) return;
  const Feeding& feeding = *plan.feeding;
  BATON_CHECK(!feeding.request.surveys);
  if (!loaded_ || loaded_->request != feeding.request) describe(feeding.request);
  refuse_leaks(limits_.owner, loaded_->kept_fields, loaded_->data[kTraining], plan);
  if (loaded_->checksum != feeding.checksum)
    throw error(Code::data, "its data files have changed since the run began");
  for (const auto& term : feeding.terms) check_all_labels(loaded_->data, term.second);
  feeder_.emplace(loaded_->data, plan);
}

OwnedData::Batch OwnedData::feed(const Order& order) {
  const WorkCounter::Reading reading(work_);
  BATON_CHECK(feeder_.has_value());
  return feeder_->feed(order);
}

std::vector<Tensor> OwnedData::gather_ahead() {
  const WorkCounter::Reading reading(work_);
  return feeder_ ? feeder_->gather_ahead() : std::vector<Tensor>();
}

}  // namespace baton
