#include "Transforms/Transforms.h"

#include "Transforms/SiteEditor.h"

using namespace mlir;

namespace shardopt {

/// One repair can uncover the need for another, but hardly this many times over.
static constexpr unsigned kMaxRounds = 16;

LogicalResult repairModule(ModuleAnalysis &analysis, RepairScope scope) {
  FindingList reports;
  for (unsigned round = 0; round < kMaxRounds; ++round) {
    SiteEditor editor;
    FindingList findings;
    bool isComplete = analysis.forEachProgram(findings, [&](Program &program) {
      std::vector<Repair> repairs;
      FindingList ignored;
      (scope == RepairScope::Borders ? checkBorders : verifyProgram)(program, ignored,
                                                                     {.repairs = &repairs});
      const Graph &graph = program.getGraph();
      editor.beginProgram(program);
      for (Repair &repair : repairs) {
        for (auto [node, annotation] : repair.annotations)
          editor.setAnnotation(node, annotation);
        if (repair.copiedUse)
          editor.copyBefore(*repair.copiedUse);
        NodeId subject = repair.copiedUse ? repair.copiedUse->node : repair.annotations[0].first;
        reports.add(std::move(repair.report),
                    repair.copiedUse ? nullptr : graph.getSubject(subject), repair.cause);
      }
    });
    if (!isComplete)
      return findings.emit();
    if (!editor.commit())
      break;
    analysis.invalidate();
  }
  return reports.emit();
}

} // namespace shardopt
