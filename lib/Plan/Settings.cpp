#include "Plan/Settings.h"

#include "Plan/FieldReader.h"
#include "Support/Quantity.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

#include <array>
#include <charconv>
#include <cmath>

using namespace llvm;

namespace shardopt {
namespace {

/// Each list has the units in which amounts are written back first, the largest at its start.
constexpr Unit kBandwidths[] = {{"TB/s", 1e12},     {"GB/s", 1e9},       {"MB/s", 1e6},
                                {"B/s", 1},         {"TiB/s", 0x1p40},   {"GiB/s", 0x1p30},
                                {"MiB/s", 0x1p20},  {"Tbit/s", 1e12, 8}, {"Gbit/s", 1e9, 8},
                                {"Mbit/s", 1e6, 8}, {"Tb/s", 1e12, 8},   {"Gb/s", 1e9, 8},
                                {"Mb/s", 1e6, 8},   {"Gbps", 1e9, 8},    {"GBps", 1e9}};
constexpr Unit kSpeeds[] = {{"PFLOP/s", 1e15}, {"TFLOP/s", 1e12}, {"GFLOP/s", 1e9}, {"FLOP/s", 1},
                            {"PFLOPS", 1e15},  {"TFLOPS", 1e12},  {"GFLOPS", 1e9},  {"FLOPS", 1}};
constexpr Unit kTimes[] = {{"s", 1},       {"ms", 1, 1e3}, {"us", 1, 1e6},
                           {"ns", 1, 1e9}, {"µs", 1, 1e6}, {"μs", 1, 1e6}};

constexpr StringLiteral kFlags[] = {"false", "true"};
constexpr StringLiteral kSends[] = {"buffered", "blocking"};
constexpr StringLiteral kMatchings[] = {"order", "tag"};

/// Keeps every product of the time model finite.
constexpr double kLeastRate = 1, kGreatestAmount = 1e30;

FieldReader::Field makeQuantity(FieldReader &reader, StringRef key, ArrayRef<Unit> units,
                                StringRef example, double &target, double least = kLeastRate) {
  return {key, [=, &reader, &target](const YamlNode &node) {
            // A bare number is safe only where it cannot be meant in a larger unit.
            target = parseQuantity(node.text, units, /*leastBare=*/1e6).value_or(-1);
            if (target >= least && target <= kGreatestAmount)
              return;
            target = 0;
            reader.fail(node, key + " must be a positive amount with its unit, such as " + example +
                                  ", but is " + node.describe());
          }};
}

FieldReader::Field makeLink(FieldReader &reader, StringRef key, Link &link) {
  return {key, [key, &reader, &link](const YamlNode &node) {
            reader.readFields(node, key,
                              {makeQuantity(reader, "bandwidth", kBandwidths,
                                            "25 GB/s or 200 Gbit/s", link.bandwidth),
                               makeQuantity(reader, "latency", kTimes, "5 us", link.latency, 0)});
          }};
}

template <typename Value>
FieldReader::Field makeChoice(FieldReader &reader, StringRef key, ArrayRef<StringLiteral> words,
                              Value &target) {
  return {key, [=, &reader, &target](const YamlNode &node) {
            if (std::optional<size_t> index = reader.readChoice(node, key, words))
              target = static_cast<Value>(*index);
          }};
}

bool readAction(FieldReader &reader, const YamlNode &node, std::vector<Action> &row) {
  std::optional<Action> action = Action::parse(node.text);
  if (action)
    row.push_back(*action);
  else
    reader.failExpected(node, "an action such as 2F0, 2B0, 2I0, 2W0, 2SEND_F0 or 2RECV_B0");
  return action.has_value();
}

bool readRow(FieldReader &reader, const YamlNode &node, std::vector<Action> &row) {
  if (!node.isList()) {
    reader.failExpected(node, "a list of one rank's actions, such as [0F0, 0B0]");
    return false;
  }
  bool isRead = true;
  for (const YamlNode &entry : node.items) {
    if (!entry.isList() && !entry.isNull())
      isRead &= readAction(reader, entry, row);
    for (const YamlNode &member : entry.isList() ? ArrayRef(entry.items) : ArrayRef<YamlNode>()) {
      if (!readAction(reader, member, row)) {
        isRead = false;
      } else if (!row.back().isTransfer()) {
        reader.fail(member, "only sends and receives can form a group");
        isRead = false;
      } else {
        row.back().joinsNext = &member != &entry.items.back();
      }
    }
  }
  return isRead;
}

std::string spellNumber(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

/// In the largest unit that keeps it exact.
std::string spellQuantity(double value, ArrayRef<Unit> units) {
  const Unit *unit = find_if(units, [&](Unit unit) {
    double amount = std::round(value * unit.over / unit.times);
    return amount * unit.times / unit.over == value;
  });
  if (unit != units.end())
    return spellNumber(std::round(value * unit->over / unit->times)) + " " + unit->name.str();
  unit = find_if(units, [](Unit unit) { return unit.times == unit.over; });
  return spellNumber(value) + " " + unit->name.str();
}

class MapWriter {
public:
  MapWriter &add(StringRef key, const Twine &value, bool isSet = true) {
    if (isSet)
      entries.push_back((key + ": " + value).str());
    return *this;
  }
  MapWriter &add(StringRef key, double value, ArrayRef<Unit> units) {
    return add(key, spellQuantity(value, units), value != 0);
  }
  MapWriter &add(StringRef key, Link link) {
    MapWriter fields;
    fields.add("bandwidth", link.bandwidth, kBandwidths).add("latency", link.latency, kTimes);
    return add(key, fields.str(), link != Link());
  }
  std::string str() const { return "{" + join(entries, ", ") + "}"; }

private:
  std::vector<std::string> entries;
};

} // namespace

void readCluster(FieldReader &reader, const YamlNode &node, Settings &settings) {
  if (node.isNull())
    return;
  Cluster &cluster = settings.cluster.emplace();
  settings.clusterOrigins = {reader.locate(node)};
  auto readEfficiency = [&](const YamlNode &value) {
    constexpr double kLeast = 1e-3;
    constexpr Unit kPercent = {"%", 1, 100};
    double share = parseQuantity(value.text, kPercent).value_or(0);
    if (share >= kLeast && share <= 1)
      cluster.efficiency = share;
    else
      reader.fail(value, "efficiency must be a share from 0.001 to 1, but is " + value.describe());
  };
  auto readHostSize = [&](const YamlNode &value) {
    cluster.devicesPerHost =
        reader.readNumber(value, "devices_per_host", 1, kMaxDevices).value_or(0);
  };
  reader.readFields(
      node, "a cluster",
      {makeQuantity(reader, "device_memory", kSizes, "80 GiB", cluster.deviceMemory),
       makeQuantity(reader, "flops", kSpeeds, "312 TFLOP/s", cluster.flops),
       {"efficiency", readEfficiency},
       makeQuantity(reader, "memory_bandwidth", kBandwidths, "2 TB/s", cluster.memoryBandwidth),
       {"devices_per_host", readHostSize},
       makeLink(reader, "within_host", cluster.withinHost),
       makeLink(reader, "between_hosts", cluster.betweenHosts)});
  if (cluster.betweenHosts != Link() &&
      none_of(node.keys, [](auto &key) { return key.text == "devices_per_host"; }) &&
      cluster.devicesPerHost == 0)
    reader.fail(node, "between_hosts needs devices_per_host, to tell where a host ends");
}

void readSchedule(FieldReader &reader, const YamlNode &node, Settings &settings) {
  if (node.isNull())
    return;
  settings.scheduleOrigins = {reader.locate(node)};
  if (!node.isMap()) {
    if (std::optional<size_t> kind =
            reader.readChoice(node, "a schedule without 'ranks'", kScheduleNames))
      settings.schedule = static_cast<ScheduleKind>(*kind);
    return;
  }
  Schedule table;
  bool isRead = true;
  auto readRanks = [&](const YamlNode &rows) {
    for (const YamlNode &row : rows.isList() ? ArrayRef(rows.items) : ArrayRef<YamlNode>()) {
      settings.scheduleOrigins.push_back(reader.locate(row));
      isRead &= readRow(reader, row, table.ranks.emplace_back());
    }
  };
  reader.readFields(node, "a schedule",
                    {makeChoice(reader, "sends", kSends, table.blockingSends),
                     makeChoice(reader, "matching", kMatchings, table.taggedMessages),
                     {"ranks", readRanks}});
  if (table.ranks.empty())
    reader.fail(node, "this schedule needs 'ranks', with a list of actions for each rank");
  else if (isRead)
    settings.table = std::move(table);
}

void readTraining(FieldReader &reader, const YamlNode &node, Settings &settings) {
  if (node.isNull())
    return;
  settings.trainingOrigins = {reader.locate(node)};
  if (!node.isMap()) {
    std::optional<size_t> flag = reader.readChoice(node, "training, if it is no map,", kFlags);
    settings.isInference = flag == 0;
    if (flag == 1)
      settings.training.emplace();
    return;
  }
  Training &training = settings.training.emplace();
  reader.readFields(
      node, "training",
      {makeChoice(reader, "optimizer", kOptimizerNames, training.optimizer),
       makeChoice(reader, "optimizer_sharding", kOptimizerShardingNames, training.sharding),
       makeChoice(reader, "recompute", kFlags, training.recompute)});
}

std::vector<SpelledSetting> spellSettings(const Settings &settings) {
  std::vector<SpelledSetting> spelled;
  if (const std::optional<Cluster> &cluster = settings.cluster)
    spelled.push_back(
        {"cluster",
         MapWriter()
             .add("device_memory", cluster->deviceMemory, kSizes)
             .add("flops", cluster->flops, kSpeeds)
             .add("efficiency", spellNumber(cluster->efficiency), cluster->efficiency != 1)
             .add("memory_bandwidth", cluster->memoryBandwidth, kBandwidths)
             .add("devices_per_host", Twine(cluster->devicesPerHost), cluster->devicesPerHost != 0)
             .add("within_host", cluster->withinHost)
             .add("between_hosts", cluster->betweenHosts)
             .str()});
  if (settings.schedule)
    spelled.push_back({"schedule", kScheduleNames[static_cast<size_t>(*settings.schedule)].str()});
  if (const std::optional<Schedule> &table = settings.table) {
    auto rows = map_range(seq(table->ranks.size()), [&](size_t r) { return table->spellRank(r); });
    spelled.push_back({"schedule", MapWriter()
                                       .add("sends", kSends[table->blockingSends ? 1 : 0])
                                       .add("matching", kMatchings[table->taggedMessages ? 1 : 0])
                                       .add("ranks", "[" + join(rows, ", ") + "]")
                                       .str()});
  }
  if (settings.isInference)
    spelled.push_back({"training", "false"});
  if (const std::optional<Training> &training = settings.training)
    spelled.push_back(
        {"training",
         MapWriter()
             .add("optimizer", kOptimizerNames[static_cast<size_t>(training->optimizer)])
             .add("optimizer_sharding",
                  kOptimizerShardingNames[static_cast<size_t>(training->sharding)])
             .add("recompute", kFlags[training->recompute ? 1 : 0])
             .str()});
  return spelled;
}

} // namespace shardopt
