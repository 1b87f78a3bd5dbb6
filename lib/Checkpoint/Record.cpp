#include "Checkpoint/Record.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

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

Expected<Mesh> readMesh(const json::Array *list) {
  constexpr size_t kMaxAxes = 256;
  if (!list || list->size() > kMaxAxes)
    return createStringError("a layout has no valid 'mesh'");
  SmallVector<Mesh::Axis> axes;
  for (const json::Value &item : *list) {
    const json::Array *pair = item.getAsArray();
    if (!pair || pair->size() != 2)
      return createStringError("a mesh axis is not a name and a size");
    axes.push_back(
        {pair->front().getAsString().value_or("").str(), pair->back().getAsInteger().value_or(0)});
  }
  return Mesh::create(axes);
}

Expected<Distribution> readDistribution(const json::Value &value, int64_t ranks) {
  const json::Object *object = value.getAsObject();
  Expected<Mesh> mesh = readMesh(object ? object->getArray("mesh") : nullptr);
  if (!mesh)
    return mesh.takeError();
  if (mesh->getNumDevices() != ranks)
    return createStringError("the mesh " + mesh->str() + " does not have " + Twine(ranks) +
                             " ranks");
  Distribution result = {std::make_shared<Mesh>(*mesh)};
  StringRef text = object->getString("layout").value_or("");
  if (Error error = parseLayoutSpec(text).moveInto(result.spec))
    return error;
  if (!text.empty() || !result.spec.partial.empty())
    return createStringError("something follows the dimensions of a layout");
  result.isOptimizerSharded =
      object->getBoolean("optimizer_sharded").value_or(false) && !result.spec.dims.empty();
  if (!object->get("stages"))
    return result;
  std::optional<unsigned> axis = mesh->findAxis(object->getString("stage_axis").value_or(""));
  result.stages = getIntegers(object->get("stages")).value_or(TensorShape());
  if (!axis || result.stages.empty() || any_of(result.stages, [&](int64_t stage) {
        return stage < 0 || stage >= mesh->getAxes()[*axis].size;
      }))
    return createStringError("a layout has no valid 'stage_axis' or 'stages'");
  result.stageAxis = *axis;
  return result;
}

Error readTensors(const json::Array *layouts, StringRef tensors, Record &record) {
  constexpr size_t kMaxUses = 2'000'000;
  if (!layouts)
    return createStringError("it has no 'layouts'");
  std::vector<Distribution> distributions;
  for (const json::Value &layout : *layouts)
    if (Error error = readDistribution(layout, record.ranks).moveInto(distributions.emplace_back()))
      return error;
  size_t uses = 0;
  return forEachJsonValue(tensors, [&](StringRef name, const json::Value &value) -> Error {
    const json::Object *entry = value.getAsObject();
    Listing &listing = record.tensors[name.str()];
    listing.shape = getIntegers(entry ? entry->get("shape") : nullptr);
    if (!listing.shape || !countElements(*listing.shape))
      return createStringError("'" + name + "' has no valid shape");
    listing.tiedTo = entry->getString("tied_to").value_or("");
    for (int64_t index : getIntegers(entry->get("layouts")).value_or(TensorShape())) {
      if (static_cast<size_t>(index) >= distributions.size())
        return createStringError("'" + name + "' names a layout that is not there");
      uses += 1 + distributions[index].spec.dims.size() + distributions[index].stages.size() / 16;
      if (uses > kMaxUses)
        return createStringError("it is past the limit on its size");
      listing.distributions.push_back(distributions[index]);
    }
    if (listing.distributions.empty())
      return createStringError("'" + name + "' has no layout");
    return Error::success();
  });
}

/// A record with its large members unparsed.
struct RawRecord {
  json::Object head;
  StringRef layouts, tensors;
  int64_t ranks = 0;
};

Expected<RawRecord> splitRecord(StringRef text) {
  constexpr StringLiteral kHeadKeys[] = {"format", "version", "rank",    "ranks",
                                         "step",   "files",   "sources", "samples"};
  RawRecord raw;
  if (Error error = forEachJsonMember(text, [&](StringRef key, StringRef value) -> Error {
        if (key == "layouts" || key == "tensors")
          (key == "layouts" ? raw.layouts : raw.tensors) = value;
        return is_contained(kHeadKeys, key) ? parseJson(value).moveInto(raw.head[key.str()])
                                            : Error::success();
      }))
    return makeCorruptError(toString(std::move(error)));
  int64_t version = raw.head.getInteger("version").value_or(0);
  if (raw.head.getString("format") != kFormatName || version < 1)
    return makeCorruptError("it has no valid 'format' or 'version'");
  if (version > kVersion)
    return createStringError("the layout record has version " + Twine(version) +
                             ", and this release reads up to " + Twine(kVersion) +
                             "; use a later one");
  raw.ranks = raw.head.getInteger("ranks").value_or(0);
  if (raw.ranks < 1 || raw.ranks > kMaxRanks)
    return makeCorruptError("it has no valid 'ranks'");
  return raw;
}

} // namespace

Expected<RankRecord> parseRankRecord(StringRef text) {
  Expected<RawRecord> raw = splitRecord(text);
  if (!raw)
    return raw.takeError();
  RankRecord rank;
  rank.rank = raw->head.getInteger("rank").value_or(-1);
  if (rank.rank < 0 || rank.rank >= raw->ranks)
    return makeCorruptError("it has no valid 'rank'");
  if (const json::Array *files = raw->head.getArray("files"))
    for (const json::Value &file : *files)
      rank.files.emplace_back(file.getAsString().value_or(""));
  if (const json::Object *sources = raw->head.getObject("sources"))
    for (const auto &[key, sample] : *sources)
      if (int64_t source = 0; !StringRef(key).getAsInteger(10, source))
        rank.sources[source] = sample.getAsString().value_or("");
  rank.samples = raw->head.getString("samples").value_or("");
  std::string shared =
      (raw->head.getString("step").value_or("") + raw->layouts + raw->tensors).str();
  erase_if(shared, isSpace);
  rank.signature = xxh3_64bits(shared);
  return rank;
}

Expected<Record> parseRecord(StringRef text) {
  Expected<RawRecord> raw = splitRecord(text);
  if (!raw)
    return raw.takeError();
  Record record = {raw->ranks, raw->head.getString("step").value_or("").str(), {}};
  // The step becomes part of a file name.
  if (record.step.size() > 48 ||
      !all_of(record.step, [](char c) { return isDigit(c) || c == '_'; }))
    return makeCorruptError("it has no valid 'step'");
  Expected<json::Value> layouts = parseJson(raw->layouts);
  if (Error error =
          layouts ? readTensors(layouts->getAsArray(), raw->tensors, record) : layouts.takeError())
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
