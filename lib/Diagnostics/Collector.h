#ifndef SHARDOPT_DIAGNOSTICS_COLLECTOR_H
#define SHARDOPT_DIAGNOSTICS_COLLECTOR_H

#include "Diagnostics/Message.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"

#include <deque>
#include <set>

namespace shardopt {

/// Collects reports in order, so that one cause is reported once, with everything that it affects.
/// A `Report` is a `Finding` about IR, or a `Message` about a file. A reference to one stays valid,
/// so that the caller can add its notes and its fix.
template <typename Report, typename Subject>
class Collector {
public:
  struct Entry {
    Report report;
    std::string cause = {};
    llvm::SetVector<Subject, std::vector<Subject>, std::set<Subject>> subjects = {};
  };

  size_t countErrors() const { return errors; }
  bool hasErrors() const { return errors != 0; }
  const std::deque<Entry> &getEntries() const { return entries; }

  void append(const Collector &others) {
    for (const Entry &entry : others.entries)
      record(entry.report, entry.cause, entry.subjects.getArrayRef());
  }

protected:
  /// Returns null if an earlier report has the same `cause`, unless that is empty.
  Report *record(Report report, std::string cause = {}, llvm::ArrayRef<Subject> subjects = {}) {
    size_t index =
        cause.empty() ? entries.size() : byCause.try_emplace(cause, entries.size()).first->second;
    bool isNew = index == entries.size();
    if (isNew) {
      errors += report.severity == Severity::Error ? 1 : 0;
      entries.push_back({std::move(report), std::move(cause)});
    }
    entries[index].subjects.insert_range(subjects);
    return isNew ? &entries[index].report : nullptr;
  }

  bool hasCause(llvm::StringRef cause) const { return byCause.contains(cause); }

private:
  std::deque<Entry> entries;
  llvm::StringMap<size_t> byCause;
  size_t errors = 0;
};

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_COLLECTOR_H
