#include "baton/agent/owned_data.h"

#include <algorithm>
#include <cstdio>
#include "baton/engine/model/objective.h"

namespace baton {

namespace {

void show(const Error& failure) { std::fputs((failure.render() + "\n").c_str(), stderr); }

}  // namespace

std::filesystem::path OwnedData::locate(const std::filesystem::path& name) const {
  if (rules_.folders.empty())
    throw error(
        Code::file,
        "the run asks for {}, but this agent has no folder to read data from; start it with --data DIR",
        name.string());
  bool is_inside = false;
  for (const std::filesystem::path& folder : rules_.folders) {
    std::error_code failure;
    // With links resolved, so that none leads out.
    const std::filesystem::path root = std::filesystem::weakly_canonical(folder, failure);
    std::filesystem::path path = std::filesystem::weakly_canonical(folder / name, failure);
    const std::filesystem::path within = path.lexically_relative(root);
    if (failure || within.empty() || *within.begin() == "..") continue;
    is_inside = true;
    if (std::filesystem::exists(path, failure)) return path;
  }
  throw error(Code::file, "{} is {} its --data folders", name.string(), is_inside ? "in none of" : "outside");
}

Description OwnedData::describe(const Describe& request) {
  if (const auto id = request.block.find("id");
      id != request.block.end() && rules_.kept_fields.contains(id->second)) {
    throw error(Code::placement, "matching rows would send hashes of '{}', which its owner keeps",
                id->second);
  }
  std::vector<Warning> warnings;
  request_.reset();
  // One thread, since it works beside the engine's.
  prefetcher_ = std::make_unique<Prefetcher>(1);
  data_ = take_share(
      read_request(request, {[this](const std::string& name) { return locate(name); }, warnings, show}),
      request);
  for (const Warning& warning : warnings) std::fputs((warning.render() + "\n").c_str(), stderr);
  find_kept_fields();
  Description description = describe_block(data_, request);
  checksum_ = checksum_of(description);
  request_ = request;
  return description;
}

// An orchestrator names the fields and picks a table's columns, so it could otherwise get past the rule by
// renaming.
void OwnedData::find_kept_fields() {
  kept_fields_ = rules_.kept_fields;
  for (const std::string& name : rules_.kept_fields) {
    if (data_[kTraining].find(name) == nullptr)
      std::ranges::copy(names_of(data_[kTraining].fields), std::inserter(kept_fields_, kept_fields_.end()));
    for (const Dataset& data : data_) {
      const Field* kept = data.find(name);
      for (const Field& other : data.fields) {
        if (kept == nullptr || rules_.kept_fields.contains(other.name) || other.file != kept->file ||
            other.pictures != kept->pictures)
          continue;
        if (other.encoding.kind == Encoding::Kind::array)
          throw error(Code::placement, "the run reads the file of '{}', which its owner keeps, also as '{}'",
                      name, other.name);
        kept_fields_.insert(other.name);
      }
    }
  }
}

void OwnedData::refuse_leaks(const Plan& plan) const {
  std::optional<Leak> leak = find_leak(plan.stages, plan.stage_devices, kept_fields_);
  for (const Route& route : plan.feeding->routes) {
    const bool is_here = std::ranges::count(plan.stages, route.stage, &StageProgram::index) > 0;
    if (!is_here && kept_fields_.contains(route.name))
      leak = Leak{route.name, Party::device(plan.stage_devices.at(route.stage))};
  }
  if (!leak) return;
  const std::string receiver = leak->receiver.in_words();
  if (rules_.kept_fields.contains(leak->field))
    throw error(Code::placement, "its owner keeps '{}' (--keep), but the plan sends it to {}", leak->field,
                receiver);
  throw error(Code::placement,
              "the plan sends '{}' to {}. Its owner keeps {} (--keep), and that covers all of one table or "
              "text, or all fields if the run names them otherwise",
              leak->field, receiver, quoted_list({rules_.kept_fields.begin(), rules_.kept_fields.end()}));
}

void OwnedData::adopt(const Plan& plan) {
  if (!plan.feeding) return;
  BATON_CHECK(!plan.stages.empty());
  feeding_ = *plan.feeding;
  if (request_ != feeding_.request) describe(feeding_.request);
  refuse_leaks(plan);
  if (checksum_ != feeding_.checksum)
    throw error(Code::data, "its data files have changed since the run began");
  lanes_.clear();
  for (const Graph& graph : plan.stages[0].graphs) lanes_.push_back(graph.lanes);
  orders_.clear();
  for (const Source source : kSources) {
    const Dataset& data = data_[source];
    const Ints& rows = feeding_.rows.at(source);
    BATON_CHECK(std::ranges::all_of(rows, [&](int64_t row) { return row >= 0 && row < data.samples(); }));
    batchings_.at(source) = {rows.empty() ? data.samples() : std::ssize(rows), feeding_.batch_size};
    orders_.emplace_back(batchings_.at(source), source == kTraining && feeding_.shuffle,
                         feeding_.shuffle_seed);
    for (const auto& [place, loss] : feeding_.terms) {
      BATON_CHECK(data_[kTraining].find(loss.item_field) != nullptr);
      try {
        check_labels(loss, data, "the model");
      } catch (const Error& failure) {
        // The label and its place stay here.
        show(failure);
        throw error(failure.code(),
                    "its '{}' does not fit the {} classes of the loss '{}'; its agent's output says where",
                    loss.item_field, loss.classes, loss.name);
      }
    }
  }
}

Prefetcher::Batch OwnedData::batch_of(Source source, int64_t number) {
  const auto places = orders_.at(source).rows(number);
  Ints rows(places.begin(), places.end());
  for (int64_t& row : rows) row = feeding_.rows.at(source).empty() ? row : feeding_.rows.at(source)[row];
  return {&data_[source], rows, source == kTraining ? orders_[source].draw(number) : Draw{}};
}

OwnedData::Batch OwnedData::feed(const Order& order) {
  const auto& work = std::get<RunBatch>(order.work);
  const Dataset& data = data_.at(work.source);
  BATON_CHECK(work.number > 0 && work.number < kMaxElements && batchings_.at(work.source).samples > 0);
  const Prefetcher::Batch wanted = batch_of(work.source, work.number);
  const Ints& rows = wanted.rows;
  const TensorMap loaded = prefetcher_->take(wanted);
  if (!loaded.empty()) prefetcher_->request(batch_of(work.source, work.number + 1));

  Batch batch;
  TensorMap scales;
  for (const auto& [place, loss] : feeding_.terms) {
    const double count = batch.counts[count_metric(loss)] = loss_count(loss, data, rows, wanted.draw);
    scales[scale_input(loss)] = loss_scale(work.weights.at(place), count);
  }
  const Graph outline{lanes_.at(work.graph)};
  BATON_CHECK(outline.samples() == std::ssize(rows));
  for (int index = 0; index < outline.micro_batches(); ++index) {
    const MicroBatch part = locate_micro_batch(outline.lanes, index);
    for (const Route& route : feeding_.routes) {
      if (route.graph != work.graph || route.lane != part.lane) continue;
      const Field* field = data.find(route.name);
      batch.tensors.push_back({order.sequence, route.stage, index, route.name,
                               field == nullptr
                                   ? scales.at(route.name)
                                   : wanted.part(*field, loaded, part.first_sample, part.samples)});
    }
  }
  return batch;
}

}  // namespace baton
