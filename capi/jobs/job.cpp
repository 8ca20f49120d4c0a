// The C API's jobs: a command of the orchestrator in a thread.
#include <future>
#include <list>

#include "baton/engine/base/current_error.h"
#include "baton/engine/platform/descriptors.h"
#include "boundary.h"
#include "commands.h"

using namespace baton;
using capi::guarded;
using capi::required;

struct baton_job {  // NOLINT(readability-identifier-naming)
  capi::Command command;
  capi::JobContext context;
  /// Not valid until the start.
  std::shared_future<capi::JobResult> ending;
  std::string message;
};

namespace {

baton_job& unstarted(baton_job* job) {
  if (required(job, "job")->ending.valid()) throw error(Code::usage, "the job has already started");
  return *job;
}

baton_job& started(baton_job* job) {
  if (!required(job, "job")->ending.valid()) throw error(Code::usage, "the job has not been started");
  return *job;
}

SuppliedSamples supplied(const baton_samples& given) {
  const std::string name = required(given.name, "name");
  if (given.count < 0 || given.fields == 0)
    throw error(Code::value, "the samples '{}' need a field and a count from 0 on", name);
  SuppliedSamples samples{.count = given.count};
  std::set<std::string> seen;
  for (size_t i = 0; i < given.fields; ++i) {
    const std::string field = required(required(given.field_names, "field_names")[i], "a field's name");
    const TensorType type = capi::type_of(required(given.field_types, "field_types")[i]);
    if (!seen.insert(field).second || type.elements() == 0)
      throw error(Code::value, "the field '{}' of the samples '{}' is empty, or is there twice", field, name);
    samples.fields.emplace_back(field, type);
  }
  samples.load = [name, load = required(given.load, "load"), context = given.context](
                     std::span<const int64_t> rows, std::span<const uint64_t> seeds,
                     std::span<const Tensor> values) {
    std::vector<void*> places;
    for (const Tensor& value : values) places.push_back(value.data());
    if (load(context, rows.size(), rows.data(), seeds.data(), places.data()) == 0) return;
    // One at a time, to name the sample.
    for (size_t index = 0; index < rows.size(); ++index) {
      if (rows.size() == 1 || load(context, 1, &rows[index], &seeds[index], places.data()) != 0)
        throw error(Code::data, "the program could not supply sample {} of '{}'", rows[index], name);
    }
    throw error(Code::data, "the program could not supply {} samples of '{}' at once", rows.size(), name);
  };
  return samples;
}

UserRule as_user_rule(baton_rule rule, void* context) {
  return [rule, context](const TensorMap& weights, std::span<const Contribution> contributions,
                         TensorMap& state) {
    std::list<baton_tensors> uploaded;
    std::vector<baton_upload> uploads;
    for (const Contribution& own : contributions) {
      uploads.push_back({.client = own.client.c_str(),
                         .samples = own.samples,
                         .staleness = own.staleness,
                         .weights = &uploaded.emplace_back(capi::in_order(own.weights))});
    }
    const baton_tensors first = capi::in_order(weights);
    const baton_tensors kept = capi::in_order(state);
    baton_tensors new_weights;
    baton_tensors new_state;
    const baton_round round{.weights = &first,
                            .state = &kept,
                            .uploads = uploads.data(),
                            .upload_count = uploads.size(),
                            .new_weights = &new_weights,
                            .new_state = &new_state};
    if (rule(context, &round) != 0) throw error(Code::data, "the program's rule has failed");
    state = {new_state.entries.begin(), new_state.entries.end()};
    return TensorMap(new_weights.entries.begin(), new_weights.entries.end());
  };
}

capi::JobResult work(baton_job& job) {
  capi::JobResult result;
  std::optional<Error> failure;
  try {
    result = job.command(job.context);
  } catch (const Cancelled&) {
    result.json = R"({"status":"interrupted"})";
  } catch (...) {
    failure = current_error();
  }
  job.context.mailbox.close();
  if (failure) throw Error(*failure);
  return result;
}

}  // namespace

baton_status baton_job_open(const char* command, const char* options, baton_job** job) {
  return guarded([&] {
    *required(job, "job") = nullptr;
    *job = new baton_job{capi::read_command(required(command, "command"), required(options, "options"))};
  });
}

baton_status baton_job_supply(baton_job* job, const baton_samples* samples) {
  return guarded([&] {
    SuppliedSamples read = supplied(*required(samples, "samples"));
    unstarted(job).context.supplies[samples->name] = std::move(read);
  });
}

baton_status baton_job_give(baton_job* job, const char* name, const baton_tensor* input) {
  return guarded([&] {
    const Tensor value = capi::borrowed(*required(input, "input"));
    unstarted(job).context.inputs[required(name, "name")] = value;
  });
}

baton_status baton_job_aggregate(baton_job* job, baton_rule rule, void* context) {
  return guarded([&] { unstarted(job).context.rule = as_user_rule(required(rule, "rule"), context); });
}

baton_status baton_job_start(baton_job* job) {
  return guarded([&] {
    unstarted(job);
    raise_descriptor_limit();
    job->ending = std::async(std::launch::async, work, std::ref(*job));
  });
}

baton_status baton_job_next(baton_job* job, int timeout_ms, const char** message) {
  return guarded([&] {
    *required(message, "message") = nullptr;
    std::optional<std::string> next = started(job).context.mailbox.take(timeout_ms);
    if (!next) return;
    job->message = *std::move(next);
    *message = job->message.c_str();
  });
}

void baton_job_stop(baton_job* job) {
  if (job != nullptr) job->context.stop.request();
}

baton_status baton_job_wait(baton_job* job, const char** result, baton_tensors** tensors) {
  return guarded([&] {
    if (result != nullptr) *result = nullptr;
    if (tensors != nullptr) *tensors = nullptr;
    started(job).context.mailbox.abandon();
    const capi::JobResult& ended = job->ending.get();
    if (result != nullptr) *result = ended.json.c_str();
    if (tensors != nullptr) *tensors = new baton_tensors(ended.tensors);
  });
}

void baton_job_close(baton_job* job) {
  if (job != nullptr && job->ending.valid()) {
    if (job->context.stop.requests() == 0) job->context.stop.request();
    job->context.mailbox.abandon();
    job->ending.wait();
  }
  delete job;
}
