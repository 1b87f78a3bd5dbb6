// MindSpore's strategy files.
//
//   ParallelStrategyMap  { current_stage = 1; repeated strategy_item = 2;
//                          repeated layout_item = 3 }
//   ParallelStrategyItem { node_name = 1; strategys = 2 { stage = 1 } }
//   ParallelLayoutItem   { param_name = 1; ParallelLayouts layouts = 2 }
//   ParallelLayouts      { dev_matrix = 1; tensor_map = 2;
//                          param_split_shape = 3; field = 5;
//                          opt_weight_shard_size = 7 }
//
// `current_stage` is not the pipeline stage. That is in the strategy items or,
// in a merged file, in front of each name: `1-head.weight`.

#include "Checkpoint/Formats/StrategyFile.h"

#include "Checkpoint/Json.h"

#include "llvm/Support/JSON.h"

#include <protozero/pbf_reader.hpp>

using namespace llvm;
using protozero::pbf_reader;
using protozero::pbf_wire_type;

namespace shardopt::checkpoint {

namespace {

struct RawStrategy {
  std::vector<StrategyEntry> entries;
  int64_t stage = 0;
};

constexpr size_t kMaxEntries = 500'000;

constexpr uint32_t bytesField(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::length_delimited);
}
constexpr uint32_t integerField(uint32_t number) {
  return protozero::tag_and_type(number, pbf_wire_type::varint);
}

/// Reads `{ repeated dim = 1 }`, up to one past the longest valid list.
TensorShape readDims(pbf_reader message) {
  TensorShape dims;
  auto add = [&](int64_t dim) {
    if (dims.size() <= kMaxTensorRank)
      dims.push_back(dim);
  };
  while (message.next()) {
    if (message.tag_and_type() == integerField(1))
      add(message.get_int64());
    else if (message.tag_and_type() == bytesField(1))
      for_each(message.get_packed_int64(), add);
    else
      message.skip();
  }
  return dims;
}

void readLayouts(pbf_reader message, StrategyEntry &entry) {
  SmallVector<TensorShape> maps;
  while (message.next() && maps.size() <= kMaxTensorRank + 1) {
    switch (message.tag_and_type()) {
    case bytesField(1):
      entry.deviceMatrix = readDims(message.get_message());
      break;
    case bytesField(2):
      maps.push_back(readDims(message.get_message()));
      break;
    case bytesField(3):
      entry.irregular |= !readDims(message.get_message()).empty();
      break;
    case integerField(5):
      entry.irregular |= message.get_int32() > 0;
      break;
    case integerField(7):
      entry.optimizerShards = message.get_int32();
      break;
    default:
      message.skip();
    }
  }
  // One map has an axis for each dimension. Several are one for each dimension,
  // and an empty one is only there to make them several.
  if (maps.size() == 1)
    for (int64_t axis : maps.front())
      entry.tensorMap.push_back({axis});
  else
    copy_if(maps, std::back_inserter(entry.tensorMap),
            [](const TensorShape &axes) { return !axes.empty(); });
}

StrategyEntry readLayoutItem(pbf_reader message) {
  StrategyEntry entry;
  while (message.next()) {
    if (message.tag_and_type() == bytesField(1))
      entry.name = message.get_string();
    else if (message.tag_and_type() == bytesField(2))
      readLayouts(message.get_message(), entry);
    else
      message.skip();
  }
  return entry;
}

int64_t readStage(pbf_reader item) {
  if (!item.next(2, pbf_wire_type::length_delimited))
    return 0;
  pbf_reader strategies = item.get_message();
  return strategies.next(1, pbf_wire_type::varint) ? strategies.get_uint32() : 0;
}

Expected<RawStrategy> parseProtobuf(StringRef bytes) {
  RawStrategy strategy;
  try {
    pbf_reader message(bytes.data(), bytes.size());
    while (message.next() && strategy.entries.size() <= kMaxEntries) {
      if (message.tag_and_type() == bytesField(2))
        strategy.stage = readStage(message.get_message());
      else if (message.tag_and_type() == bytesField(3))
        strategy.entries.push_back(readLayoutItem(message.get_message()));
      else
        message.skip();
      if (!strategy.entries.empty() && strategy.entries.back().name.empty())
        return createStringError("the strategy has a layout without a name");
    }
  } catch (const protozero::exception &) {
    return createStringError("the strategy is corrupt or truncated");
  }
  return strategy;
}

bool readJsonLayout(const Json &layout, StrategyEntry &entry) {
  entry.name = layout.key;
  entry.deviceMatrix = layout["dev_matrix"].getIntegers().value_or(TensorShape{0});
  for (const Json &dimension : layout["tensor_map"]) {
    if (std::optional<int64_t> axis = dimension.getInteger())
      entry.tensorMap.push_back({*axis});
    else if (std::optional<TensorShape> axes = dimension.getIntegers())
      entry.tensorMap.push_back(*axes);
    else
      return false;
  }
  entry.optimizerShards = layout["opt_weight_shard_size"].getInteger().value_or(0);
  entry.irregular = layout["param_split_shape"].span > 1 || layout["field"].getInteger() > 0;
  entry.shape = layout["tensor_shape"].getIntegers();
  return layout["tensor_map"].kind == Json::List && (!entry.shape || countElements(*entry.shape));
}

Expected<RawStrategy> parseJsonForm(StringRef text) {
  Expected<JsonDocument> document = JsonDocument::parse(text);
  if (!document)
    return createStringError("the strategy is corrupt: " + toString(document.takeError()));
  RawStrategy strategy;
  for (const Json &item : document->getRoot()["parallel_strategy_item"])
    strategy.stage = item["stage"].getInteger().value_or(0);
  for (const Json &item : document->getRoot()["parallel_layout_item"])
    if (!readJsonLayout(item, strategy.entries.emplace_back()))
      return createStringError("'" + item.key + "' has no valid tensor_map or tensor_shape");
  return strategy;
}

/// What is wrong with `entry`, if anything.
const char *findFault(const StrategyEntry &entry) {
  if (entry.stage < 0 || entry.stage > INT32_MAX)
    return "an impossible stage";
  if (countElements(entry.deviceMatrix).value_or(0) < 1)
    return "an impossible device matrix";
  if (entry.optimizerShards < -1)
    return "an impossible opt_weight_shard_size";
  if (entry.tensorMap.size() > kMaxTensorRank)
    return "too many dimensions";
  TensorShape used;
  for (const TensorShape &axes : entry.tensorMap)
    for (int64_t axis : axes) {
      if (axis < -1 || axis >= int64_t(entry.deviceMatrix.size()))
        return "a tensor map that points outside its device matrix";
      if (axis >= 0 && is_contained(used, axis))
        return "a tensor map that uses an axis twice";
      if (axis >= 0)
        used.push_back(axis);
    }
  return nullptr;
}

/// It starts with `current_stage`, and weights start with a value.
bool isProtobuf(StringRef start) {
  return !start.empty() && static_cast<uint8_t>(start.front()) == integerField(1);
}

} // namespace

bool isStrategyFile(StringRef path) {
  std::optional<std::unique_ptr<File>> file = expectedToOptional(File::open(path));
  if (!file)
    return false;
  std::string start =
      expectedToOptional((*file)->readString(0, std::min<uint64_t>((*file)->size(), 256)))
          .value_or("");
  StringRef text = start;
  text.consume_front("\xEF\xBB\xBF");
  return isProtobuf(start) ||
         (text.ltrim().starts_with("{") &&
          (text.contains("\"current_stage\"") || text.contains("\"parallel_layout_item\"") ||
           text.contains("\"parallel_strategy_item\"")));
}

Expected<std::vector<StrategyEntry>> parseStrategy(StringRef bytes) {
  Expected<RawStrategy> strategy = isProtobuf(bytes) ? parseProtobuf(bytes) : parseJsonForm(bytes);
  if (!strategy)
    return strategy.takeError();
  if (strategy->entries.empty())
    return createStringError("the strategy lists no parameter");
  if (strategy->entries.size() > kMaxEntries)
    return createStringError("the strategy lists more than " + Twine(kMaxEntries) + " parameters");
  bool merged = all_of(strategy->entries, [](const StrategyEntry &entry) {
    auto [stage, name] = StringRef(entry.name).split('-');
    uint32_t number = 0;
    return !name.empty() && !stage.getAsInteger(10, number);
  });
  for (StrategyEntry &entry : strategy->entries) {
    if (!json::isUTF8(entry.name))
      return createStringError("the strategy has a name that is not UTF-8");
    entry.stage = strategy->stage;
    if (merged) {
      auto [stage, name] = StringRef(entry.name).split('-');
      stage.getAsInteger(10, entry.stage);
      entry.name = name.str();
    }
    if (const char *fault = findFault(entry))
      return createStringError("'" + entry.name + "' has " + fault);
  }
  return std::move(strategy->entries);
}

} // namespace shardopt::checkpoint
