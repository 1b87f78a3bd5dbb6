#ifndef SHARDOPT_PLAN_SETTINGS_H
#define SHARDOPT_PLAN_SETTINGS_H

// The keys of a plan that say where and how a program runs, and not how it is split.

#include "Cost/Schedule/Schedule.h"
#include "Cost/Schedule/Training.h"
#include "Diagnostics/Message.h"

namespace shardopt {

class FieldReader;
struct YamlNode;

struct Settings {
  std::optional<Cluster> cluster;
  /// At most one of the two.
  std::optional<ScheduleKind> schedule;
  std::optional<Schedule> table;
  /// At most one of the two.
  std::optional<Training> training;
  bool isInference = false;

  /// Where each key is written. Those of a table's rows follow that of the schedule.
  std::vector<SourcePosition> clusterOrigins, scheduleOrigins, trainingOrigins;

  bool hasSchedule() const { return schedule || table; }
};

void readCluster(FieldReader &reader, const YamlNode &node, Settings &settings);
void readSchedule(FieldReader &reader, const YamlNode &node, Settings &settings);
void readTraining(FieldReader &reader, const YamlNode &node, Settings &settings);

struct SpelledSetting {
  llvm::StringRef key;
  /// One line of YAML.
  std::string text;
};

/// The keys that are set, with values that read back the same.
std::vector<SpelledSetting> spellSettings(const Settings &settings);

} // namespace shardopt

#endif // SHARDOPT_PLAN_SETTINGS_H
