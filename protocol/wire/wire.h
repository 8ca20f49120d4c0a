// Pieces that the codec's files share. It includes generated code, so only those files include it.
#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <cstring>
#include <string>
#include <string_view>

#include "baton.capnp.h"
#include "baton/engine/graph/graph.h"
#include "baton/protocol/messages/messages.h"

namespace baton::wire {

inline std::string text(capnp::Text::Reader reader) { return {reader.begin(), reader.size()}; }
inline capnp::Text::Reader text(const std::string& value) { return {value.c_str(), value.size()}; }
inline capnp::Data::Reader blob(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()};
}

inline capnp::Data::Reader blob(const std::string& bytes) { return blob(std::as_bytes(std::span(bytes))); }
inline std::string bytes_in(capnp::Data::Reader data) { return {data.begin(), data.end()}; }

template <typename Enum>
Enum to_enum(unsigned value, Enum last) {
  if (value > static_cast<unsigned>(last))
    throw error(Code::protocol, "a message holds the unknown choice {}", value);
  return static_cast<Enum>(value);
}

/// Calls `write(builder, item)` for each item and its element of a list of structs.
template <typename List, typename Items, typename Write>
void write_each(List list, const Items& items, Write write) {
  unsigned index = 0;
  for (const auto& item : items) write(list[index++], item);
}

template <typename T>
kj::ArrayPtr<const T> array(const std::vector<T>& values) {
  return {values.data(), values.size()};
}

template <typename T, typename List>
std::vector<T> to_vector(List list) {
  std::vector<T> values;
  for (const auto value : list) values.push_back(value);
  return values;
}

inline void write_names(capnp::List<capnp::Text>::Builder out, const Names& names) {
  for (unsigned i = 0; i < out.size(); ++i) out.set(i, text(names[i]));
}

inline Names read_names(capnp::List<capnp::Text>::Reader in) {
  Names names;
  for (const auto name : in) names.push_back(text(name));
  return names;
}

/// Names that will become Parties, which a device without a name cannot.
inline Names read_device_names(capnp::List<capnp::Text>::Reader in) {
  Names names = read_names(in);
  for (const std::string& name : names) BATON_CHECK(!name.empty());
  return names;
}

/// On the wire, the orchestrator is the party without a name.
inline capnp::Text::Reader text(const Party& party) {
  return party.is_orchestrator() ? capnp::Text::Reader("") : text(party.name());
}

inline Party read_party(capnp::Text::Reader in) {
  return in.size() == 0 ? Party::orchestrator() : Party::device(text(in));
}

inline void write(TensorType::Builder out, const baton::TensorType& type) {
  out.setDtype(static_cast<uint8_t>(type.dtype));
  out.setShape(array(type.shape));
}

/// The types after `last` are refused, since only a weight may be narrow.
inline baton::TensorType read(TensorType::Reader in, DType last = DType::boolean) {
  return {to_enum(in.getDtype(), last), to_vector<int64_t>(in.getShape())};
}

void write(Graph::Builder out, const baton::Graph& graph);
baton::Graph read(Graph::Reader in);

void write(Plan::Builder out, const baton::Plan& plan);
baton::Plan read(Plan::Reader in);
void write(Order::Builder out, const baton::Order& order);
baton::Order read(Order::Reader in);
void write(SumStep::Builder out, const baton::SumStep& step);
baton::SumStep read(SumStep::Reader in);

void write(Peer::Builder out, const baton::Peer& peer);
baton::Peer read(Peer::Reader in);
void write(Emulation::Builder out, const baton::Emulation& emulation);
baton::Emulation read(Emulation::Reader in);
void write(Probe::Builder out, const baton::Probe& probe);
baton::Probe read(Probe::Reader in);
void write(Profile::Builder out, const baton::Profile& profile);
baton::Profile read(Profile::Reader in);
void write(capnp::List<LinkSpeed>::Builder out, const LinkReport& report);
LinkReport read(capnp::List<LinkSpeed>::Reader in);

void write(Describe::Builder out, const baton::Describe& request);
baton::Describe read(Describe::Reader in);
void write(capnp::List<SourceDescription>::Builder out, const Description& description);
Description read(capnp::List<SourceDescription>::Reader in);
void write(Feeding::Builder out, const baton::Feeding& feeding);
baton::Feeding read(Feeding::Reader in);

inline std::string flatten(capnp::MessageBuilder& builder) {
  const auto words = capnp::messageToFlatArray(builder);
  return {words.asChars().begin(), words.asChars().size()};
}

/// Calls `use` with the root of the message in `bytes`. Pointers are checked as they are followed, so all of
/// the reading happens in here.
template <typename Root, typename Use>
auto with_root(std::string_view bytes, Use use) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) {
    throw error(Code::protocol, "a message of {} bytes is not whole words", bytes.size());
  }
  // The reader needs aligned memory, which a received frame is not.
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  try {
    // The bound keeps a small message from posing as a huge one by pointing at the same bytes again and
    // again.
    capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 4 * words.size()});
    if (reader.getEnd() != words.end()) throw error(Code::protocol, "a message has bytes after its end");
    return use(reader.getRoot<Root>());
  } catch (const kj::Exception& failure) {
    throw error(Code::protocol, "a message is malformed: {}", failure.getDescription().cStr());
  } catch (const std::out_of_range&) {
    throw error(Code::protocol, "a message refers to something that it does not hold");
  }
}

inline void write_checksums(capnp::List<NamedChecksum>::Builder out,
                            const std::map<std::string, uint64_t>& checksums) {
  write_each(out, checksums, [](auto entry, const auto& tensor) {
    entry.setName(text(tensor.first));
    entry.setValue(tensor.second);
  });
}

inline std::map<std::string, uint64_t> read_checksums(capnp::List<NamedChecksum>::Reader in) {
  std::map<std::string, uint64_t> checksums;
  for (const auto entry : in) checksums[text(entry.getName())] = entry.getValue();
  return checksums;
}

}  // namespace baton::wire
