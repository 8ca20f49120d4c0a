#include "baton/engine/runtime/criterion.h"

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/losses/loss.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

Graph graph_of(const Loss& loss, const TensorType& prediction, const TensorType& target) {
  Builder builder;
  const Value scores = builder.input("prediction", prediction);
  const Value labels = builder.input("target", target);
  const Value scale = builder.input("scale", {});
  const Value sum = loss_sum(loss, {scores, {labels}, loss.item_field.empty() ? Value() : labels});
  builder.output(OutputKind::result, "sum", sum);
  builder.output(OutputKind::result, "error", differentiate(builder, {{sum, scale}}, {scores})[0]);
  return builder.finish();
}

}  // namespace

Criterion::Criterion(Setting loss)
    : backend_(make_backend("cpu", 1)), stage_(std::make_unique<Stage>(*backend_, StageOptions{})) {
  loss.type({"cross_entropy", "binary_cross_entropy", "mse", "l1", "huber", "focal", "dice", "multibox"});
  loss.allow({"type", "class_axis", "label_smoothing", "ignore_label", "overlap", "negative_ratio", "delta",
              "gamma", "smooth", "class_weights"});
  if (Setting* weights = loss.find("class_weights")) weights->items();  // They have no names here.
  loss_ = std::make_unique<Loss>(read_loss(loss));
  loss_->name = loss.at("type").text();
  loss_->targets = {{{"target", true}}};
}

Criterion::Criterion(Criterion&& other) noexcept = default;
Criterion::~Criterion() = default;

Criterion::Result Criterion::evaluate(const Tensor& prediction, const Tensor& target) {
  if (prediction.shape().empty() || target.shape().empty() || target.shape()[0] != prediction.shape()[0])
    throw error(Code::shape, "the target is {}, and the output {}: they need the same number of samples",
                to_string(target.type()), to_string(prediction.type()));
  Loss loss = *loss_;
  fit_loss(loss, prediction.type(), target.type());
  Dataset data;
  data.fields.push_back({"target", target, false, "the target"});
  check_labels(loss, data, "the output");
  const double count = loss_count(loss, data, ops::count_to(target.shape()[0]));
  const double scale = count > 0 ? 1 / count : 0;

  const std::string key = to_string(prediction.type()) + to_string(target.type());
  if (!graphs_.contains(key))
    graphs_[key] = stage_->add_graph(graph_of(loss, prediction.type(), target.type()));
  const TensorMap inputs = {{"prediction", prediction},
                            {"target", target},
                            {"scale", Tensor::floats({}, {static_cast<float>(scale)})}};
  stage_->run({graphs_[key]}, inputs);
  const double sum = stage_->run({graphs_[key], 0, Pass::forward, 0}, inputs).at(0).value.at(0);
  return {sum * scale, stage_->run({graphs_[key], 0, Pass::backward, 0}, inputs).at(0).value.clone()};
}

}  // namespace baton
