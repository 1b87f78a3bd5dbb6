#include "Checkpoint/Record.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

constexpr StringLiteral kFormatName = "shard-layout";
/// Raise this only for a change that older releases would misread. New keys are ignored by them.
constexpr int64_t kVersion = 1;

Error makeCorruptError(const Twine &what) {
  return createStringError("the layout record is corrupt: " + what);
}

json::Value toJson(const Distribution &distribution) {
  json::Array mesh;
  for (const Mesh::Axis &axis : distribution.mesh->getAxes())
    mesh.push_back(json::Array{axis.name, axis.size});
  json::Object result{{"mesh", std::move(mesh)}, {"layout", distribution.spec.str()}};
  if (!distribution.stages.empty()) {
    result["stage_axis"] = distribution.mesh->getAxes()[distribution.stageAxis].name;
    result["stages"] = json::Array(distribution.stages);
  }
  if (distribution.isOptimizerSharded)
    result["optimizer_sharded"] = true;
  return result;
}

Expected<Mesh> readMesh(const Json &list) {
  constexpr size_t kMaxAxes = 256;
  SmallVector<Mesh::Axis> axes;
  for (const Json &pair : list) {
    if (pair.span != 3)
      return createStringError("a mesh axis is not a name and a size");
    axes.push_back(
        {pair.begin()->getString().str(), std::next(pair.begin())->getInteger().value_or(0)});
  }
  if (list.kind != Json::List || axes.size() > kMaxAxes)
    return createStringError("a layout has no valid 'mesh'");
  return Mesh::create(axes);
}

Expected<Distribution> readDistribution(const Json &layout, int64_t ranks) {
  Expected<Mesh> mesh = readMesh(layout["mesh"]);
  if (!mesh)
    return mesh.takeError();
  if (mesh->getNumDevices() != ranks)
    return createStringError("the mesh " + mesh->str() + " does not have " + Twine(ranks) +
                             " ranks");
  Distribution result = {std::make_shared<Mesh>(*mesh)};
  StringRef text = layout["layout"].getString();
  if (Error error = parseLayoutSpec(text).moveInto(result.spec))
    return error;
  if (!text.empty() || !result.spec.partial.empty())
    return createStringError("something follows the dimensions of a layout");
  result.isOptimizerSharded =
      layout["optimizer_sharded"].text == "true" && !result.spec.dims.empty();
  if (layout["stages"].kind == Json::Null)
    return result;
  std::optional<unsigned> axis = mesh->findAxis(layout["stage_axis"].getString());
  result.stages = layout["stages"].getIntegers().value_or(TensorShape());
  if (!axis || result.stages.empty() || any_of(result.stages, [&](int64_t stage) {
        return stage < 0 || stage >= mesh->getAxes()[*axis].size;
      }))
    return createStringError("a layout has no valid 'stage_axis' or 'stages'");
  result.stageAxis = *axis;
  return result;
}

Error readTensors(const Json &root, Record &record) {
  constexpr size_t kMaxUses = 2'000'000;
  if (root["layouts"].kind != Json::List || root["tensors"].kind != Json::Object)
    return createStringError("it has no 'layouts' or 'tensors'");
  std::vector<Distribution> distributions;
  for (const Json &layout : root["layouts"])
    if (Error error = readDistribution(layout, record.ranks).moveInto(distributions.emplace_back()))
      return error;
  size_t uses = 0;
  for (const Json &entry : root["tensors"]) {
    Listing &listing = record.tensors[entry.key.str()];
    listing.shape = entry["shape"].getIntegers();
    if (!listing.shape || !countElements(*listing.shape))
      return createStringError("'" + entry.key + "' has no valid shape");
    listing.tiedTo = entry["tied_to"].getString();
    for (int64_t index : entry["layouts"].getIntegers().value_or(TensorShape())) {
      if (static_cast<size_t>(index) >= distributions.size())
        return createStringError("'" + entry.key + "' names a layout that is not there");
      uses += 1 + distributions[index].spec.dims.size() + distributions[index].stages.size() / 16;
      if (uses > kMaxUses)
        return createStringError("it is past the limit on its size");
      listing.distributions.push_back(distributions[index]);
    }
    if (listing.distributions.empty())
      return createStringError("'" + entry.key + "' has no layout");
  }
  return Error::success();
}

Error checkHead(const Json &root) {
  int64_t version = root["version"].getInteger().value_or(0);
  if (root["format"].getString() != kFormatName || version < 1)
    return makeCorruptError("it has no valid 'format' or 'version'");
  if (version > kVersion)
    return createStringError("the layout record has version " + Twine(version) +
                             ", and this release reads up to " + Twine(kVersion) +
                             "; use a later one");
  int64_t ranks = root["ranks"].getInteger().value_or(0);
  return ranks < 1 || ranks > kMaxRanks ? makeCorruptError("it has no valid 'ranks'")
                                        : Error::success();
}

} // namespace

Expected<RankRecord> parseRankRecord(const Json &root) {
  if (Error error = checkHead(root))
    return error;
  RankRecord rank;
  rank.rank = root["rank"].getInteger().value_or(-1);
  if (rank.rank < 0 || rank.rank >= root["ranks"].getInteger())
    return makeCorruptError("it has no valid 'rank'");
  for (const Json &file : root["files"])
    rank.files.emplace_back(file.getString());
  for (const Json &sample : root["sources"])
    if (int64_t source = 0; !sample.key.getAsInteger(10, source))
      rank.sources[source] = sample.getString();
  rank.samples = root["samples"].getString();
  rank.signature = hash_combine(root["step"].text, root["layouts"].hash(), root["tensors"].hash());
  return rank;
}

Expected<Record> parseRecord(const Json &root) {
  if (Error error = checkHead(root))
    return error;
  Record record = {*root["ranks"].getInteger(), root["step"].getString().str(), {}};
  // The step becomes part of a file name.
  if (record.step.size() > 48 || record.step.find_first_not_of("0123456789_") != std::string::npos)
    return makeCorruptError("it has no valid 'step'");
  if (Error error = readTensors(root, record))
    return makeCorruptError(toString(std::move(error)));
  return record;
}

std::string writeRecordHead(const RankRecord &rank) {
  json::Object sources;
  for (const auto &[source, sample] : rank.sources)
    sources[itostr(source)] = sample;
  return "{\n" + formatv("\"format\": \"{0}\",\n\"version\": {1},\n\"rank\": {2},\n"
                         "\"files\": {3},\n\"sources\": {4},\n\"samples\": \"{5}\",\n",
                         kFormatName, kVersion, rank.rank, json::Value(json::Array(rank.files)),
                         json::Value(std::move(sources)), rank.samples)
                     .str();
}

std::string writeRecordBody(const Record &record) {
  StringMap<size_t> indices;
  std::vector<std::string> layouts, tensors;
  for (const auto &[name, listing] : record.tensors) {
    json::Array used;
    for (const Distribution &distribution : listing.distributions) {
      std::string layout = formatv("  {0}", toJson(distribution));
      auto [entry, isNew] = indices.try_emplace(layout, layouts.size());
      if (isNew)
        layouts.push_back(layout);
      used.push_back(entry->second);
    }
    json::Object entry{{"shape", json::Array(listing.shape.value_or(TensorShape()))},
                       {"layouts", std::move(used)}};
    if (!listing.tiedTo.empty())
      entry["tied_to"] = listing.tiedTo;
    tensors.push_back(formatv("  {0}: {1}", json::Value(name), json::Value(std::move(entry))));
  }
  return "\"ranks\": " + itostr(record.ranks) + ",\n\"step\": \"" + record.step +
         "\",\n\"layouts\": [\n" + join(layouts, ",\n") + "\n],\n\"tensors\": {\n" +
         join(tensors, ",\n") + "\n}\n}\n";
}

} // namespace shardopt::checkpoint
