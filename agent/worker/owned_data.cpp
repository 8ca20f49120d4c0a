#include "baton/agent/worker/owned_data.h"

#include <algorithm>

#include "baton/agent/worker/owner_rules.h"
#include "baton/agent/worker/sum_member.h"
#include "baton/agent/worker/tell.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/model/objective.h"
#include "baton/protocol/contracts/masked_survey.h"
#include "baton/protocol/privacy/blinding.h"
#include "baton/protocol/privacy/lots.h"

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

// To name a table's columns it must look at the table, and before a yes nothing of that may leave.
std::map<std::filesystem::path, std::set<std::string>> OwnedData::list_files(const Describe& request,
                                                                             const DataAccess& access) const {
  std::vector<Warning> repeated;
  try {
    return files_of_request(request, {.locate = access.locate, .warnings = repeated, .confide = tell_owner});
  } catch (const Error& failure) {
    if (!consent_.is_needed()) throw;
    tell_owner(failure);
    throw error(Code::data, "it cannot show its owner what would be read; its agent's output says why");
  }
}

DataAccess OwnedData::access_to_files(const Describe& request, std::vector<Warning>& warnings) const {
  const OwnerRules& rules = limits_.owner;
  DataAccess access{.locate = [&rules](const std::string& name) { return locate_data(rules, name); },
                    .warnings = warnings,
                    .confide = tell_owner};
  const auto files = list_files(request, access);
  Permissions reading;
  for (const auto& [file, parts] : files) reading["read " + file.string()] = parts;
  Permissions all = told_by(request);
  all.insert(reading.begin(), reading.end());
  consent_.require(all);
  limits_.note("read", reading);
  if (!consent_.is_needed()) return access;
  // A file may name others, as annotations do their pictures.
  access.locate = [this, files](const std::string& name) {
    std::filesystem::path path = locate_data(limits_.owner, name);
    const auto holds_it = [&](const auto& known) {
      return std::ranges::mismatch(known.first, path).in1 == known.first.end();
    };
    if (std::ranges::none_of(files, holds_it)) consent_.require({{"read " + path.string(), {}}});
    return path;
  };
  return access;
}

Description OwnedData::survey(const Describe& request) const {
  const auto read_files = [&] {
    std::vector<Warning> warnings;
    Preparation found = survey_request(request, access_to_files(request, warnings));
    refuse_telling_survey(limits_.owner, found);
    return found;
  };
  if (!request.sum) return describe_survey(read_files());
  const SumStep& step = *request.sum;
  Description description;
  if (step.kind == SumStep::Kind::keys) description = describe_survey(without_statistics(read_files()));
  // Statistics follow from the files alone, so all runs with this token count as one.
  description.sources[kTraining].sum_answer =
      static_cast<char>(step.kind) + SumMember(limits_, "").answer(step, [&](const Masks& masks) {
        return masks.hide(moments_of(read_files()));
      });
  return description;
}

DataBlock OwnedData::read(const Describe& request) const {
  std::vector<Warning> warnings;
  CheckedPictures checked = CheckedPictures::load(limits_.checked_pictures);
  const auto remember_pictures = [&] {
    if (checked.has_grown()) CheckedPictures::save(limits_.checked_pictures, checked.text());
  };
  DataAccess access = access_to_files(request, warnings);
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
  return data;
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

Description OwnedData::take_share(const Describe& request) {
  refuse_kept_id(limits_.owner, request);
  // The old data goes first, since there may be no room for both.
  feeder_.reset();
  loaded_.reset();
  if (read_ && !read_->serves(request)) read_.reset();
  if (!read_) read_.emplace(request, read(request));
  DataBlock data = read_->share(request);
  if (!feeding_ || feeding_->shares.size() == 1) read_.reset();
  std::set<std::string> kept_fields = fields_to_keep(limits_.owner, data);
  Description description = describe_block(data, request);
  count_loading_as_work(data);
  loaded_ = Loaded{.request = request,
                   .data = std::move(data),
                   .checksum = checksum_of(description),
                   .kept_fields = std::move(kept_fields)};
  return description;
}

Description OwnedData::describe(const Describe& request) {
  const WorkCounter::Reading reading(work_);
  refuse_kept_id(limits_.owner, request);
  // With one key for all requests, the orchestrator would recognise a training sample among new ones.
  Secret key = limits_.privacy_secret.derive("ids");
  for (const auto& [path, value] : request.block) key = key.derive(path).derive(value);
  Description description;
  if (!request.points.empty()) {
    description.sources[kTraining].points = blinded(request.points, key);
    return description;
  }
  feeder_.reset();
  loaded_.reset();
  read_.reset();
  if (request.surveys) return survey(request);
  description = take_share(request);
  blind_ids(description, key);
  return description;
}

void OwnedData::hold(const DataShare& wanted) {
  BATON_CHECK(!wanted.request.surveys);
  feeder_.reset();
  if (!loaded_ || loaded_->request != wanted.request) take_share(wanted.request);
  if (loaded_->checksum != wanted.checksum)
    throw error(Code::data, "its data files have changed since the run began");
}

void OwnedData::turn_to(int share) {
  const DataShare& wanted = feeding_.value().shares.at(share);
  hold(wanted);
  for (const auto& term : feeding_->terms) check_all_labels(loaded_->data, term.second);
  feeder_.emplace(loaded_->data, *feeding_, lanes_, wanted.shuffle_seed,
                  secret_of_client(lot_secret_, wanted.request.client.value_or(0)));
  share_ = share;
}

void OwnedData::adopt(const Plan& plan) {
  feeder_.reset();
  feeding_ = plan.feeding;
  if (!feeding_) return;
  BATON_CHECK(!plan.stages.empty());
  // The owner's rules are checked against one share, and another might name its fields otherwise.
  if (feeding_->shares.size() > 1 && !limits_.owner.kept_fields.empty())
    throw error(Code::placement,
                "its owner keeps fields (--keep), so it cannot be a worker for several clients");
  // Another run with the same token must not get the same noise.
  Secret secret = limits_.privacy_secret;
  if (!feeding_->given_secret.empty()) secret = Secret::from(feeding_->given_secret);
  if (!feeding_->partner_key.empty()) secret = limits_.agree_with(feeding_->partner_key);
  lot_secret_ = secret.derive("lots " + plan.start.lineage);
  lanes_.clear();
  for (const Graph& graph : plan.stages[0].graphs) lanes_.push_back(graph.lanes);
  const Describe& request = feeding_->shares.at(0).request;
  if (!loaded_ || loaded_->request != request) take_share(request);
  refuse_leaks(limits_.owner, loaded_->kept_fields, loaded_->data[kTraining], plan);
  turn_to(0);
}

OwnedData::Batch OwnedData::feed(const Order& order) {
  const WorkCounter::Reading reading(work_);
  const int share = std::get<RunBatch>(order.work).share;
  if (!feeder_ || share != share_) turn_to(share);
  return feeder_->feed(order);
}

std::vector<Tensor> OwnedData::gather_ahead(const Prefetcher::MakeTensor& make, int threads) {
  const WorkCounter::Reading reading(work_);
  return feeder_ ? feeder_->gather_ahead(make, threads) : std::vector<Tensor>();
}

}  // namespace baton
