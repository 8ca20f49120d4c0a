// A graph travels without the types of its computed tensors. The reader infers them again, which checks every
// node.
#include "baton/engine/base/overloaded.h"
#include "baton/engine/graph/primitive.h"
#include "baton/protocol/wire/wire.h"

namespace baton::wire {
namespace {

void write_attribute(Graph::Attribute::Builder out, const Attributes::Map::value_type& attribute) {
  out.setName(text(attribute.first));
  std::visit(
      Overloaded{[&](int64_t value) { out.setInteger(value); }, [&](float value) { out.setReal(value); },
                 [&](const std::string& value) { out.setText(text(value)); },
                 [&](const Ints& value) { out.setIntegers(array(value)); },
                 [](const auto&) { BATON_CHECK(!"primitives have only the four kinds of attribute"); }},
      attribute.second);
}

Attribute read_attribute(Graph::Attribute::Reader in) {
  if (in.isInteger()) return in.getInteger();
  if (in.isReal()) return in.getReal();
  if (in.isText()) return text(in.getText());
  if (in.isIntegers()) return to_vector<int64_t>(in.getIntegers());
  throw error(Code::protocol, "a graph has an unknown kind of attribute");
}

TensorInfo read_source(Graph::Source::Reader in) {
  TensorInfo tensor{.name = text(in.getName()),
                    .type = read(in.getType()),
                    .role = to_enum(in.getRole(), Role::cache),
                    .lane = in.getLane(),
                    .ready = to_enum(in.getReady(), Pass::finish)};
  BATON_CHECK(tensor.role != Role::computed);
  if (tensor.role == Role::constant) {
    const auto bytes = in.getValue();
    BATON_CHECK(bytes.size() == tensor.type.bytes());
    tensor.value = Tensor(tensor.type);
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<kj::byte*>(tensor.value.data()));
  }
  return tensor;
}

}  // namespace

void write(Graph::Builder out, const baton::Graph& graph) {
  write_each(out.initLanes(graph.lanes.size()), graph.lanes, [](auto lane_out, const Lane& lane) {
    lane_out.setSamples(lane.samples);
    lane_out.setMicroBatches(lane.micro_batches);
  });
  // Each tensor's number on the wire: first the sources, then each node's outputs.
  std::vector<int> numbers(graph.tensors.size());
  std::vector<const TensorInfo*> sources;
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    if (graph.tensors[id].role == Role::computed) continue;
    numbers[id] = static_cast<int>(sources.size());
    sources.push_back(&graph.tensors[id]);
  }
  write_each(out.initSources(sources.size()), sources, [](auto source, const TensorInfo* tensor) {
    source.setName(text(tensor->name));
    write(source.initType(), tensor->type);
    source.setRole(static_cast<uint8_t>(tensor->role));
    source.setLane(tensor->lane);
    source.setReady(static_cast<uint8_t>(tensor->ready));
    if (tensor->role == Role::constant) source.setValue(blob(tensor->value.bytes()));
  });
  auto next = static_cast<int>(sources.size());
  write_each(out.initNodes(graph.nodes.size()), graph.nodes, [&](auto node_out, const Node& node) {
    node_out.setPrimitive(text(std::string(node.primitive->name)));
    write_each(node_out.initAttributes(node.attributes.all().size()), node.attributes.all(), write_attribute);
    std::vector<int> inputs = node.inputs;
    for (int& input : inputs) input = numbers[input];
    node_out.setInputs(array(inputs));
    node_out.setLane(node.lane);
    node_out.setPass(static_cast<uint8_t>(node.pass));
    node_out.setPosition(node.position);
    for (const TensorId id : node.outputs) numbers[id] = next++;
  });
  write_each(out.initOutputs(graph.outputs.size()), graph.outputs,
             [&](auto output_out, const Output& output) {
               output_out.setKind(static_cast<uint8_t>(output.kind));
               output_out.setName(text(output.name));
               output_out.setTensor(numbers[output.tensor]);
               output_out.setStage(output.stage);
               output_out.setBucket(output.bucket);
             });
}

baton::Graph read(Graph::Reader in) {
  constexpr int kMostMicroBatches = 1 << 20;
  baton::Graph graph;
  for (const auto lane : in.getLanes()) {
    BATON_CHECK(lane.getSamples() > 0 && lane.getSamples() <= kMaxElements && graph.lanes.size() < 2);
    BATON_CHECK(lane.getMicroBatches() > 0 && lane.getMicroBatches() <= kMostMicroBatches);
    graph.lanes.push_back({lane.getSamples(), lane.getMicroBatches()});
  }
  for (const auto source : in.getSources()) graph.add_tensor(read_source(source));
  for (const auto node_in : in.getNodes()) {
    Node node{.primitive = &find_primitive(text(node_in.getPrimitive())),
              .inputs = to_vector<int>(node_in.getInputs()),
              .lane = node_in.getLane(),
              .pass = to_enum(node_in.getPass(), Pass::finish),
              .position = node_in.getPosition()};
    for (const auto attribute : node_in.getAttributes())
      node.attributes.set(text(attribute.getName()), read_attribute(attribute));
    graph.add_node(std::move(node));
  }
  for (const auto output : in.getOutputs()) {
    BATON_CHECK(output.getTensor() >= 0 && output.getTensor() < std::ssize(graph.tensors));
    graph.outputs.push_back({.kind = to_enum(output.getKind(), OutputKind::partial),
                             .name = text(output.getName()),
                             .tensor = output.getTensor(),
                             .stage = output.getStage(),
                             .bucket = output.getBucket()});
  }
  return graph;
}

}  // namespace baton::wire
