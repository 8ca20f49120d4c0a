// The messages about owned data.
#include <cmath>
#include "baton/protocol/privacy/blinding.h"
#include "baton/protocol/wire/wire.h"

namespace baton::wire {

void write(Describe::Builder out, const baton::Describe& request) {
  out.setSeed(request.seed);
  out.setClient(request.client.value_or(-1));
  out.setClients(request.partition.clients);
  out.setAlpha(request.partition.alpha);
  out.setShuffle(request.partition.shuffle);
  out.setShards(request.partition.shards);
  out.setDealsTestsAlike(request.partition.deals_tests_alike);
  out.setPoolsTraining(request.partition.pools_training);
  out.setPreparation(text(request.preparation));
  out.setSurveys(request.surveys);
  out.setPoints(blob(request.points));
  if (request.sum) write(out.initSum(), *request.sum);
  write_each(out.initBlock(request.block.size()), request.block, [](auto entry, const auto& pair) {
    entry.setPath(text(pair.first));
    entry.setValue(text(pair.second));
  });
}

baton::Describe read(Describe::Reader in) {
  constexpr int kMostClients = 1 << 16;
  baton::Describe request{.seed = in.getSeed(),
                          .partition = {.clients = in.getClients(),
                                        .alpha = in.getAlpha(),
                                        .shuffle = in.getShuffle(),
                                        .seed = in.getSeed(),
                                        .shards = in.getShards(),
                                        .deals_tests_alike = in.getDealsTestsAlike(),
                                        .pools_training = in.getPoolsTraining()},
                          .preparation = text(in.getPreparation()),
                          .surveys = in.getSurveys(),
                          .points = bytes_in(in.getPoints())};
  if (in.hasSum()) request.sum = read(in.getSum());
  if (in.getClient() >= 0) request.client = in.getClient();
  BATON_CHECK(in.getClients() > 0 && in.getClients() <= kMostClients && in.getAlpha() >= 0 &&
              std::isfinite(in.getAlpha()) && in.getShards() >= 0);
  for (const auto entry : in.getBlock()) request.block[text(entry.getPath())] = text(entry.getValue());
  return request;
}

void write(capnp::List<SourceDescription>::Builder out, const Description& description) {
  write_each(out, description.sources, [](auto source_out, const baton::SourceDescription& source) {
    source_out.setIds(array(source.ids));
    source_out.setSkipped(source.skipped);
    source_out.setLooseIds(array(source.loose_ids));
    write_names(source_out.initSpelledIds(source.spelled_ids.size()), source.spelled_ids);
    source_out.setLengths(array(source.lengths));
    source_out.setPoints(blob(source.points));
    source_out.setSumAnswer(blob(source.sum_answer));
    source_out.setSurvey(text(source.survey));
    write_each(source_out.initFields(source.fields.size()), source.fields,
               [](auto field_out, const FieldDescription& field) {
                 field_out.setName(text(field.name));
                 write(field_out.initType(), field.type);
                 field_out.setPictures(field.pictures);
                 field_out.setChecksum(field.checksum);
                 field_out.setVocabulary(field.vocabulary);
                 field_out.setHasProbabilities(field.has_probabilities);
               });
  });
}

Description read(capnp::List<SourceDescription>::Reader in) {
  Description description;
  BATON_CHECK(in.size() == description.sources.size());
  for (unsigned index = 0; index < in.size(); ++index) {
    baton::SourceDescription& source = description.sources.at(index);
    source.ids = to_vector<uint64_t>(in[index].getIds());
    source.skipped = in[index].getSkipped();
    source.loose_ids = to_vector<uint64_t>(in[index].getLooseIds());
    source.spelled_ids = read_names(in[index].getSpelledIds());
    source.lengths = to_vector<int64_t>(in[index].getLengths());
    BATON_CHECK(
        std::ranges::all_of(source.lengths, [](int64_t length) { return length > 0 && length <= 1 << 20; }));
    source.survey = text(in[index].getSurvey());
    source.sum_answer = bytes_in(in[index].getSumAnswer());
    source.points = bytes_in(in[index].getPoints());
    BATON_CHECK(source.ids.empty() ||
                source.points.size() == kPointBytes * (source.ids.size() + source.loose_ids.size()));
    for (const size_t count : {source.loose_ids.size(), source.spelled_ids.size()})
      BATON_CHECK(count == 0 || count == source.ids.size());
    for (const auto field : in[index].getFields()) {
      const baton::TensorType type = read(field.getType());
      source.fields.push_back({.name = text(field.getName()),
                               .type = type,
                               .pictures = field.getPictures(),
                               .checksum = field.getChecksum(),
                               .vocabulary = field.getVocabulary(),
                               .has_probabilities = field.getHasProbabilities()});
      // All fields of a source have the same number of samples.
      BATON_CHECK(!type.shape.empty() && type.shape[0] >= 0 &&
                  element_count(std::span(type.shape).subspan(1)) >= 0 &&
                  type.shape[0] == source.fields[0].type.shape[0]);
    }
  }
  return description;
}

void write(Feeding::Builder out, const baton::Feeding& feeding) {
  write_each(out.initShares(feeding.shares.size()), feeding.shares, [](auto entry, const DataShare& share) {
    write(entry.initRequest(), share.request);
    entry.setChecksum(share.checksum);
    entry.setShuffleSeed(share.shuffle_seed);
  });
  out.setDrawsLots(feeding.draws_lots);
  out.setGivenSecret(blob(feeding.given_secret));
  out.setPartnerKey(text(feeding.partner_key));
  if (const std::optional<AnswerFile>& file = feeding.answers) {
    auto answers = out.initAnswers();
    answers.setName(text(file->name));
    answers.setResult(text(file->result));
    answers.setTask(text(file->form.task));
    write_names(answers.initClasses(file->form.classes.size()), file->form.classes);
    answers.setHasSeveralLabels(file->form.has_several_labels);
  }
  out.setTrainRows(array(feeding.rows[kTraining]));
  out.setTestRows(array(feeding.rows[kTest]));
  out.setValidationRows(array(feeding.rows[kValidation]));
  out.setBatchSize(feeding.batch_size);
  out.setShuffle(feeding.shuffle);
  write_each(out.initRoutes(feeding.routes.size()), feeding.routes, [](auto route_out, const Route& route) {
    route_out.setGraph(route.graph);
    route_out.setStage(route.stage);
    route_out.setLane(route.lane);
    route_out.setLength(route.length);
    route_out.setName(text(route.name));
  });
  write_each(out.initTerms(feeding.terms.size()), feeding.terms, [](auto term, const auto& entry) {
    const Loss& loss = entry.second;
    term.setPlace(entry.first);
    term.setName(text(loss.name));
    term.setKind(static_cast<uint8_t>(loss.kind));
    term.setItemField(text(loss.item_field));
    term.setSkippedValue(loss.skipped_value);
    term.setItemsPerSample(loss.items_per_sample);
    term.setClasses(loss.classes);
    term.setTakesLabels(loss.takes_labels);
    term.setIsBinary(loss.is_binary);
    term.setClassWeights(array(loss.class_weights));
  });
}

baton::Feeding read(Feeding::Reader in) {
  baton::Feeding feeding{.rows = {to_vector<int64_t>(in.getTrainRows()), to_vector<int64_t>(in.getTestRows()),
                                  to_vector<int64_t>(in.getValidationRows())},
                         .batch_size = in.getBatchSize(),
                         .shuffle = in.getShuffle(),
                         .draws_lots = in.getDrawsLots(),
                         .given_secret = bytes_in(in.getGivenSecret()),
                         .partner_key = text(in.getPartnerKey())};
  BATON_CHECK(feeding.batch_size > 0 && feeding.batch_size <= kMaxElements && in.getShares().size() > 0);
  for (const auto share : in.getShares())
    feeding.shares.push_back({.request = read(share.getRequest()),
                              .checksum = share.getChecksum(),
                              .shuffle_seed = share.getShuffleSeed()});
  if (in.hasAnswers()) {
    const auto answers = in.getAnswers();
    feeding.answers = {.name = text(answers.getName()),
                       .result = text(answers.getResult()),
                       .form = {.task = text(answers.getTask()),
                                .classes = read_names(answers.getClasses()),
                                .has_several_labels = answers.getHasSeveralLabels()}};
  }
  for (const auto route : in.getRoutes())
    feeding.routes.push_back({.graph = route.getGraph(),
                              .stage = route.getStage(),
                              .lane = route.getLane(),
                              .name = text(route.getName()),
                              .length = route.getLength()});
  for (const auto term : in.getTerms()) {
    feeding.terms[term.getPlace()] = {.kind = to_enum(term.getKind(), Loss::kLastKind),
                                      .name = text(term.getName()),
                                      .class_weights = to_vector<float>(term.getClassWeights()),
                                      .item_field = text(term.getItemField()),
                                      .skipped_value = term.getSkippedValue(),
                                      .classes = term.getClasses(),
                                      .takes_labels = term.getTakesLabels(),
                                      .is_binary = term.getIsBinary(),
                                      .items_per_sample = term.getItemsPerSample()};
    BATON_CHECK(term.getClassWeights().size() == 0 || term.getClassWeights().size() == term.getClasses());
  }
  return feeding;
}

}  // namespace baton::wire
