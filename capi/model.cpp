// The C API's models.
#include <cmath>
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/runtime/criterion.h"
#include "boundary.h"
#include "description.h"
#include "tensors.h"

using namespace baton;
using capi::guarded;
using capi::required;

struct baton_model {  // NOLINT(readability-identifier-naming)
  explicit baton_model(capi::Description description)
      : rate(description.options.optimizer.rate),
        copies_inputs(!description.options.avoids_copies),
        criterion(std::move(description.loss)),
        module(std::move(description.model), description.options) {}

  double rate;
  bool copies_inputs;
  Criterion criterion;
  Module module;
  TensorMap outputs;
  TensorMap input_gradients;
};

namespace {

constexpr const char* kStateVersion = "1";

Tensor taken(const baton_model& model, const baton_tensor& given) {
  return model.copies_inputs ? capi::borrowed(given).clone() : capi::borrowed(given);
}

TensorMap named(const baton_model& model, const Names& names, const baton_tensor* tensors, size_t count) {
  if (count != names.size())
    throw error(Code::usage, "it needs {} tensor(s), for {}, but got {}", names.size(), quoted_list(names),
                count);
  TensorMap all;
  for (size_t i = 0; i < count; ++i) all[names[i]] = taken(model, required(tensors, "tensors")[i]);
  return all;
}

void show(const Names& names, size_t index, const TensorMap& values, const char* source, baton_tensor* view) {
  if (index >= names.size())
    throw error(Code::usage, "the index is {}, but there are only {}", index, names.size());
  const auto found = values.find(names[index]);
  if (found == values.end())
    throw error(Code::usage, "no {} has given a value for '{}'", source, names[index]);
  *required(view, "tensor") = capi::view_of(found->second);
}

void run(baton_model& model, const baton_tensor* inputs, size_t count, Mode mode) {
  const TensorMap given = named(model, model.module.model().inputs, inputs, count);
  model.outputs.clear();
  model.input_gradients.clear();
  model.outputs = model.module.forward(given, mode);
}

/// The outputs that take an external error.
Names float_outputs(const baton_model& model) {
  Names names = model.module.model().outputs;
  std::erase_if(names, [&](const std::string& name) {
    return model.outputs.contains(name) && model.outputs.at(name).dtype() != DType::f32;
  });
  return names;
}

void update(baton_model& model) {
  if (!std::isfinite(model.module.gradient_norm()))
    throw error(Code::diverged, "the gradient is not finite, so the weights stay as they were")
        .hint("lower the learning rate, or look for NaN in the data");
  model.module.update(model.rate);
}

baton_tensors part_of(const baton_model& model, baton_model_part part) {
  const Model& described = model.module.model();
  switch (part) {
    case BATON_OUTPUTS:
      return capi::in_order(model.outputs, described.outputs);
    case BATON_INPUT_GRADIENTS:
      return capi::in_order(model.input_gradients, described.inputs);
    case BATON_GRADIENTS:
      return capi::in_order(model.module.gradients());
    case BATON_WEIGHTS:
      return capi::in_order(model.module.save(), keys_of(described.state()));
  }
  throw error(Code::usage, "a model has no part {}", static_cast<int>(part));
}

const char* name_at(const Names& names, size_t index) {
  return index < names.size() ? names[index].c_str() : nullptr;
}

}  // namespace

baton_status baton_model_open(const char* description, baton_model** model) {
  return guarded([&] {
    *required(model, "model") = nullptr;
    *model = new baton_model(capi::read_description(required(description, "description")));
  });
}

void baton_model_close(baton_model* model) { delete model; }

const char* baton_model_input_name(const baton_model* model, size_t index) {
  return model == nullptr ? nullptr : name_at(model->module.model().inputs, index);
}

const char* baton_model_output_name(const baton_model* model, size_t index) {
  return model == nullptr ? nullptr : name_at(model->module.model().outputs, index);
}

baton_status baton_model_infer(baton_model* model, const baton_tensor* inputs, size_t count) {
  return guarded([&] { run(*required(model, "model"), inputs, count, Mode::evaluation); });
}

baton_status baton_model_forward(baton_model* model, const baton_tensor* inputs, size_t count) {
  return guarded([&] { run(*required(model, "model"), inputs, count, Mode::training); });
}

baton_status baton_model_output(const baton_model* model, size_t index, baton_tensor* output) {
  return guarded([&] {
    const Names& names = required(model, "model")->module.model().outputs;
    show(names, index, model->outputs, "run of the model", output);
  });
}

baton_status baton_model_backward(baton_model* model, const baton_tensor* external_errors, size_t count) {
  return guarded([&] {
    required(model, "model");
    const TensorMap errors = named(*model, float_outputs(*model), external_errors, count);
    model->input_gradients = model->module.backward(errors);
  });
}

baton_status baton_model_input_gradient(const baton_model* model, size_t index, baton_tensor* gradient) {
  return guarded([&] {
    const Names& names = required(model, "model")->module.model().inputs;
    show(names, index, model->input_gradients, "backward pass", gradient);
  });
}

baton_status baton_model_update(baton_model* model) {
  return guarded([&] { update(*required(model, "model")); });
}

baton_status baton_model_train(baton_model* model, const baton_tensor* inputs, size_t count,
                               const baton_tensor* target, double* loss) {
  return guarded([&] {
    const Tensor labels = capi::borrowed(*required(target, "target")).clone();
    run(*required(model, "model"), inputs, count, Mode::training);
    const std::string& first = model->module.model().outputs.at(0);
    const Criterion::Result result = model->criterion.evaluate(model->outputs.at(first), labels);
    if (loss != nullptr) *loss = result.loss;
    TensorMap errors = {{first, result.error}};
    for (const std::string& name : float_outputs(*model)) {
      if (name != first) errors[name] = Tensor::zeros(model->outputs.at(name).type());
    }
    model->input_gradients = model->module.backward(errors);
    update(*model);
  });
}

baton_status baton_model_set_rate(baton_model* model, double rate) {
  return guarded([&] {
    if (!std::isfinite(rate) || rate < 0)
      throw error(Code::value, "the rate must be at least 0, but is {}", rate);
    required(model, "model")->rate = rate;
  });
}

baton_status baton_model_take(const baton_model* model, baton_model_part part, baton_tensors** tensors) {
  return guarded([&] {
    *required(tensors, "tensors") = nullptr;
    *tensors = new baton_tensors(part_of(*required(model, "model"), part));
  });
}

baton_status baton_model_save(const baton_model* model, const char* path) {
  return guarded([&] {
    write_safetensors(required(path, "path"), {required(model, "model")->module.save(),
                                               {{"format", "pt"}, {"baton_state", kStateVersion}}});
  });
}

baton_status baton_model_restore(baton_model* model, const char* path) {
  return guarded([&] {
    Safetensors file = read_safetensors(required(path, "path"));
    if (const std::string& version = file.metadata["baton_state"];
        !version.empty() && version != kStateVersion)
      throw error(Code::unsupported, "{} has format version {}, and this Baton reads version {}", path,
                  version, kStateVersion);
    required(model, "model")->module.restore(file.tensors);
  });
}

baton_status baton_model_share(baton_model* model, int* descriptor) {
  return guarded([&] {
    required(descriptor, "descriptor");
    *descriptor = required(model, "model")->module.share();
  });
}

baton_status baton_model_attach(baton_model* model, int descriptor) {
  return guarded([&] { required(model, "model")->module.attach(descriptor); });
}
