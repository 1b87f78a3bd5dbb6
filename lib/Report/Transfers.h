#ifndef SHARDOPT_REPORT_TRANSFERS_H
#define SHARDOPT_REPORT_TRANSFERS_H

#include "Cost/Program/Workload.h"
#include "Cost/Schedule/Cluster.h"

namespace shardopt {

/// One collective or send of the per-device program.
struct Transfer {
  Collective kind;
  Cuts axes;
  double operandBytes = 0;
  /// In one run of the program.
  double count = 1;
  int32_t stage = 0;
  /// For a send, the rank that receives it.
  int64_t receiver = 0;

  /// The node that needs it, and what it reshards or sends for that node, if anything.
  NodeId node = kNone;
  TensorId tensor = kNone;
  Layout from = Layout(), to = Layout();

  /// Over all its runs.
  double getSentBytes() const {
    return std::round(count * countSentBytes(kind, countDevices(axes), operandBytes));
  }
};

/// Those of the lowered program, or those that a target which partitions it inserts.
std::vector<Transfer> findTransfers(const Workload &workload, FindingList &findings);

} // namespace shardopt

#endif // SHARDOPT_REPORT_TRANSFERS_H
