#ifndef SHARDOPT_REPORT_REPORT_H
#define SHARDOPT_REPORT_REPORT_H

#include "llvm/Support/LogicalResult.h"
#include "llvm/Support/raw_ostream.h"

namespace shardopt {

class ModuleAnalysis;

enum class ReportFormat : uint8_t { None, Text, JSON, HTML, Trace };

/// Writes what a program that has passed `--verify` will cost; see docs/report.md.
llvm::LogicalResult writeReport(ModuleAnalysis &analysis, ReportFormat format,
                                llvm::raw_ostream &out);

} // namespace shardopt

#endif // SHARDOPT_REPORT_REPORT_H
