#include "protocol/message_fields.h"

#include <sstream>
#include <tuple>

#include "baton/engine/graph/primitive.h"

namespace baton::test {
namespace {

class Lister {
 public:
  explicit Lister(MessageFields& fields) : fields_(fields) {}

// A structured binding must name every member, so a field that is added to a message and not to this list
// stops the build.
#define BATON_FIELDS(Type, ...)                                                           \
  void add(const std::string& path, const Type& given) {                                  \
    const auto members = [](const Type& of) {                                             \
      const auto& [__VA_ARGS__] = of;                                                     \
      return std::tie(__VA_ARGS__);                                                       \
    };                                                                                    \
    const Type blank{};                                                                   \
    add_members(path, #Type, #__VA_ARGS__, members(given), members(blank),                \
                std::make_index_sequence<std::tuple_size_v<decltype(members(given))>>()); \
  }

  BATON_FIELDS(Envelope, run, generation, message, session)
  BATON_FIELDS(Hello, name, secret, pid, port, session, memory_bytes, disk_bytes)
  BATON_FIELDS(Welcome, heartbeat_timeout_ms, session, patience_ms)
  BATON_FIELDS(Emulation, slowdown, bytes_per_s, latency_ms)
  BATON_FIELDS(Usage, sent_bytes, received_bytes, relayed_bytes, peak_rss_bytes, chunks, rss_bytes,
               computing_s, sending_s, sensors, round_trips_s)
  BATON_FIELDS(Standing, layers, step, steps, loss)
  BATON_FIELDS(Heartbeat, usage, work, busy, leaving, awaits_owner, standing)
  BATON_FIELDS(Peer, name, key, address, emulation, link)
  BATON_FIELDS(AddPeer, peer)
  BATON_FIELDS(PeerAdded, peer, link)
  BATON_FIELDS(LinkLost, peer, link)
  BATON_FIELDS(Failure, code, message, is_final)
  BATON_FIELDS(Stop, why)
  BATON_FIELDS(Resources, threads, memory_bytes, backend)
  BATON_FIELDS(Optimizer, kind, rate, weight_decay, momentum, dampening, nesterov, beta1, beta2, epsilon)
  BATON_FIELDS(OptimizerGroups::Group, prefix, optimizer, parameters)
  BATON_FIELDS(OptimizerGroups, groups)
  BATON_FIELDS(Probe, kernels, optimizers, resources, peers)
  BATON_FIELDS(Profile, backend, threads, seconds, update_s, pace, lacks, free_bytes, cpu_free_bytes)
  BATON_FIELDS(MeasureLinks, parties)
  BATON_FIELDS(Ping, number, payload)
  BATON_FIELDS(Pong, number, time_ms)
  BATON_FIELDS(LinkSpeed, bytes_per_s, latency_s)
  BATON_FIELDS(LinkReport, links)
  BATON_FIELDS(TensorType, dtype, shape)
  BATON_FIELDS(Partition, clients, alpha, shuffle, seed, shards, deals_tests_alike, pools_training)
  BATON_FIELDS(Describe, block, seed, client, partition, preparation, surveys, points, sum)
  BATON_FIELDS(SumStep, kind, attempt, round, client, threshold, keys, sealed, survivors, weight, clip_norm)
  BATON_FIELDS(FieldDescription, name, type, pictures, checksum, vocabulary, has_probabilities)
  BATON_FIELDS(SourceDescription, fields, ids, skipped, loose_ids, spelled_ids, survey, lengths, points,
               sum_answer)
  BATON_FIELDS(Description, sources)
  BATON_FIELDS(Route, graph, stage, lane, name, length)
  BATON_FIELDS(DataShare, request, checksum, shuffle_seed)
  BATON_FIELDS(AnswerForm, task, classes, has_several_labels)
  BATON_FIELDS(AnswerFile, name, result, form)
  BATON_FIELDS(Feeding, shares, rows, batch_size, shuffle, routes, terms, answers, draws_lots, given_secret,
               partner_key)
  BATON_FIELDS(KeptWeights, step, prefix, checksums)
  BATON_FIELDS(SiteFile, name, content, files, lineage, kept, data)
  BATON_FIELDS(DriftCorrection, proximal, has_variates)
  BATON_FIELDS(AnswerCounts, classes, items_per_sample, listed_scores)
  BATON_FIELDS(Lane, samples, micro_batches)
  BATON_FIELDS(StageProgram, index, in_flight, graphs, narrow_weights, streams_frozen, updates_per_layer,
               replica, waiting_bytes)
  BATON_FIELDS(Replicas, devices, speeds)
  BATON_FIELDS(ChangeRoom, link_bytes, device_bytes)
  BATON_FIELDS(Packing, kind, amount)
  BATON_FIELDS(LinkCodecs, activations, gradients, sends_changes)
  BATON_FIELDS(StartState, step, checksums, stored, keeping_stages, lineage)
  BATON_FIELDS(BrokenUpload, step, checksums)
  BATON_FIELDS(PipelineRole, versions, keeps_copies, replica_to)
  BATON_FIELDS(ClientRole, exchange, shares_means)
  BATON_FIELDS(ServerRole, client_stages, copies, exchange)
  BATON_FIELDS(Plan, seed, optimizers, clip_norm, resources, replicas, stages, updating_stages, peers, codecs,
               start, broken_upload, piece_bytes, feeding, role, reports_checksums, correction, counted,
               gradient_noise, sums_securely, change_room)
  BATON_FIELDS(Need, names, held_bytes)
  BATON_FIELDS(Weight::Place, whole, offset)
  BATON_FIELDS(Weight, name, value, step, replica, place, checksum, is_held)
  BATON_FIELDS(Ready, backend, threads, planned_bytes, processor, planned_peak_bytes, arithmetic)
  BATON_FIELDS(Update, rates, aggregates)
  BATON_FIELDS(RunBatch, graph, source, number, first_sample, weights, update, share, is_last, samples, draw)
  BATON_FIELDS(LoadState, tensors, cleared)
  BATON_FIELDS(UploadState, names)
  BATON_FIELDS(KeepState, names)
  BATON_FIELDS(UploadMean, shares)
  BATON_FIELDS(ShareMean, counts, samples, factor)
  BATON_FIELDS(ApplyMean, update, shares, tensors, factor)
  BATON_FIELDS(Order, sequence, step, work, clients, copy, after, behind, oldest_open, snapshot, settled_step,
               retained_step, profiles, traces)
  BATON_FIELDS(Abandon, sequences)
  BATON_FIELDS(TensorValue, sequence, stage, micro_batch, name, value, is_state)
  BATON_FIELDS(Norms, sequence, stage, squared)
  BATON_FIELDS(Traffic, tensors, bytes)
  BATON_FIELDS(Span, name, stage, micro_batch, start_s, seconds)
  BATON_FIELDS(NonFinite, tensor, position, primitive, is_backward)
  BATON_FIELDS(OrderDone, sequence, metrics, gradient_norm, results, crossings, busy_s, seconds, spans,
               non_finite, operations, bytes, checksums)
  BATON_FIELDS(Snapshot, step, tensors, usage, crossings)
#undef BATON_FIELDS

  void add(const std::string& /*path*/, const Reconnect& /*empty*/) {}
  void add(const std::string& /*path*/, const ModelKept& /*empty*/) {}
  void add(const std::string& path, const std::string& text) { fields_.values[path] = text; }
  void add(const std::string& path, const Party& party) {
    add(path, party.is_orchestrator() ? party.label() : "device " + party.name());
  }
  void add(const std::string& path, const Tensor& tensor) {
    add(path + "/type", to_string(tensor.type()));
    add(path, std::string(reinterpret_cast<const char*>(tensor.data()), tensor.bytes().size()));
  }

  /// Only what an owner needs to count and check its labels crosses the wire.
  void add(const std::string& path, const Loss& loss) {
    add(path, fmt::format("{} {} {} {} {} {} {}", static_cast<int>(loss.kind), loss.name, loss.item_field,
                          loss.skipped_value, loss.classes, loss.takes_labels, loss.items_per_sample));
  }

  /// The wire numbers a graph's tensors anew, so each is described where it is used instead.
  void add(const std::string& path, const Graph& graph) {
    add(path + "/lanes", graph.lanes);
    add(path + "/tensors", graph.tensors.size());
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      const std::string here = fmt::format("{}/node {}", path, index);
      add(here, fmt::format("{} {} {} {}", node.primitive->name, node.lane, static_cast<int>(node.pass),
                            node.position));
      add(here + "/attributes", node.attributes.all());
      for (size_t i = 0; i < node.inputs.size(); ++i)
        add(fmt::format("{}/input {}", here, i), graph.tensors[node.inputs[i]]);
    }
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      const Output& output = graph.outputs[index];
      const std::string here = fmt::format("{}/output {}", path, index);
      add(here, fmt::format("{} {} {} {}", static_cast<int>(output.kind), output.name, output.stage,
                            output.bucket));
      add(here + "/tensor", graph.tensors[output.tensor]);
    }
  }
  void add(const std::string& path, const TensorInfo& tensor) {
    add(path, fmt::format("{} {} {} {} {}", to_string(tensor.type), static_cast<int>(tensor.role),
                          tensor.lane, static_cast<int>(tensor.ready), tensor.producer));
    if (tensor.role != Role::computed) add(path + "/name", tensor.name);
    if (tensor.role == Role::constant) add(path + "/value", tensor.value);
  }

  template <typename T>
  requires std::is_arithmetic_v<T>
  void add(const std::string& path, T number) { add(path, fmt::format("{}", number)); }

  template <typename T>
  requires std::is_enum_v<T>
  void add(const std::string& path, T choice) { add(path, static_cast<int>(choice)); }

  template <std::ranges::range T>
  void add(const std::string& path, const T& items) {
    size_t index = 0;
    for (const auto& item : items) add(fmt::format("{}[{}]", path, index++), item);
    add(path + "/size", index);
  }

  template <typename Key, typename Value>
  void add(const std::string& path, const std::pair<Key, Value>& entry) {
    add(path + "/key", entry.first);
    add(path + "/value", entry.second);
  }

  template <typename T>
  void add(const std::string& path, const std::optional<T>& value) {
    add(path + "/is set", value.has_value());
    if (value) add(path, *value);
  }

  template <typename... T>
  void add(const std::string& path, const std::variant<T...>& choice) {
    add(path + "/index", choice.index());
    std::visit([&](const auto& chosen) { this->add(path, chosen); }, choice);
  }

 private:
  template <typename Members, size_t... Index>
  void add_members(const std::string& path, const std::string& type, const char* list, const Members& members,
                   const Members& defaults, std::index_sequence<Index...> /*indices*/) {
    Names names;
    std::istringstream words(list);
    for (std::string name; std::getline(words >> std::ws, name, ',');) names.push_back(type + "." + name);
    (add_member(path, names.at(Index), std::get<Index>(members), std::get<Index>(defaults)), ...);
  }

  template <typename T>
  void add_member(const std::string& path, const std::string& name, const T& value, const T& usual) {
    add(path + "/" + name, value);
    if (!tracks_changes_) return;
    fields_.met.insert(name);
    if (values_of(value) != values_of(usual)) fields_.changed.insert(name);
  }

  template <typename T>
  static std::map<std::string, std::string> values_of(const T& value) {
    MessageFields fields;
    Lister lister(fields);
    lister.tracks_changes_ = false;
    lister.add("", value);
    return fields.values;
  }

  MessageFields& fields_;
  bool tracks_changes_ = true;
};

}  // namespace

void list_fields(const Envelope& envelope, MessageFields& fields) {
  fields.values.clear();
  Lister(fields).add("", envelope);
}

}  // namespace baton::test
