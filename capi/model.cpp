// The C API's models.
#include <cmath>
#include <cstring>
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/runtime/criterion.h"
#include "boundary.h"
#include "description.h"

using namespace baton;
using capi::guarded;
using capi::required;

struct baton_model {  // NOLINT(readability-identifier-naming)
  explicit baton_model(capi::Description description)
      : rate(description.options.optimizer.rate),
        criterion(std::move(description.loss)),
        module(std::move(description.model), description.options) {}

  double rate;
  Criterion criterion;
  Module module;
  TensorMap outputs;
  TensorMap input_gradients;
};

namespace {

constexpr const char* kStateVersion = "1";

Tensor copy_of(const baton_tensor& given) {
  const auto dtype = static_cast<unsigned>(given.dtype);
  if (dtype > BATON_BOOL || given.rank > kMaxRank)
    throw error(Code::value, "a tensor has the type {} and the rank {}, but they go up to {} and {}", dtype,
                given.rank, static_cast<int>(BATON_BOOL), kMaxRank);
  if (given.rank > 0) required(given.shape, "shape");
  Tensor tensor({static_cast<DType>(dtype), {given.shape, given.shape + given.rank}});
  if (tensor.elements() > 0) std::memcpy(tensor.data(), required(given.data, "data"), tensor.bytes().size());
  return tensor;
}

TensorMap named(const Names& names, const baton_tensor* tensors, size_t count) {
  if (count != names.size())
    throw error(Code::usage, "it needs {} tensor(s), for {}, but got {}", names.size(), quoted_list(names),
                count);
  TensorMap all;
  for (size_t i = 0; i < count; ++i) all[names[i]] = copy_of(required(tensors, "tensors")[i]);
  return all;
}

void show(const Names& names, size_t index, const TensorMap& values, const char* source, baton_tensor* view) {
  if (index >= names.size())
    throw error(Code::usage, "the index is {}, but there are only {}", index, names.size());
  const auto found = values.find(names[index]);
  if (found == values.end())
    throw error(Code::usage, "no {} has given a value for '{}'", source, names[index]);
  const Tensor& tensor = found->second;
  *required(view, "tensor") = {static_cast<baton_dtype>(tensor.dtype()), tensor.shape().size(),
                               tensor.shape().data(), tensor.data()};
}

void run(baton_model& model, const baton_tensor* inputs, size_t count, Mode mode) {
  const TensorMap given = named(model.module.model().inputs, inputs, count);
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
    const TensorMap errors = named(float_outputs(*required(model, "model")), external_errors, count);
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
    const Tensor labels = copy_of(*required(target, "target"));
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
