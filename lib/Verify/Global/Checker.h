#ifndef SHARDOPT_VERIFY_GLOBAL_CHECKER_H
#define SHARDOPT_VERIFY_GLOBAL_CHECKER_H

#include "Analysis/Repairs.h"
#include "Support/Divisors.h"
#include "Support/Wording.h"
#include "Verify/Global/Narrator.h"
#include "Verify/Global/Verifier.h"

#include "llvm/Support/FormatVariadic.h"

namespace shardopt {

struct Simulation;
class Step;

/// What the families of checks share.
struct Checker {
  Checker(Program &program, FindingList &findings, const VerifyOptions &options)
      : program(program), graph(program.getGraph()), devices(program.getDevices()),
        target(program.getTarget()), stages(program.getStages()), findings(findings),
        options(options), say(program), finder(program) {}

  /// The layouts that the program will have when it runs.
  const Placement &getPlacement() {
    return options.assumesPropagation ? program.getPlacement() : program.getTargetPlacement();
  }

  /// Adds a finding about a node; see `FindingList::add`.
  Finding *report(NodeId node, Finding finding, llvm::StringRef cause = {});
  /// The same, at the place where the node is written.
  Finding *error(NodeId node, llvm::StringRef rule, const llvm::Twine &text,
                 llvm::StringRef cause = {}) {
    return report(node, Finding::error(rule, graph.getLocation(node), text), cause);
  }
  Finding *warn(NodeId node, llvm::StringRef rule, const llvm::Twine &text,
                llvm::StringRef cause = {}) {
    return report(node, Finding::warning(rule, graph.getLocation(node), text), cause);
  }

  /// Adds a finding at a node's annotation. `clause` follows the node's name.
  Finding *reportAnnotation(NodeId node, Severity severity, llvm::StringRef rule,
                            llvm::StringRef clause);

  /// Gives `finding`, which may be null, the best new annotation for `node` as its fix, and
  /// records that repair. It searches only if one of the two is wanted.
  void offerRepair(Finding *finding, llvm::StringRef rule, NodeId node);

  /// Records a new annotation for `node`, if repairs are wanted and it has none yet.
  void addRepair(llvm::StringRef rule, NodeId node, mlir::Attribute annotation);

  /// The report of a repair: a remark, or a warning if the user's own source still needs it.
  Finding describeRepair(llvm::StringRef rule, Edit<mlir::Location> edit, const llvm::Twine &done,
                         const llvm::Twine &sourceEdit) const;

  Program &program;
  const Graph &graph;
  const Devices &devices;
  const Target &target;
  const Stages &stages;
  FindingList &findings;
  VerifyOptions options;
  Narrator say;
  RepairFinder finder;
  llvm::DenseSet<NodeId> repaired;
  /// Annotations for which a reshape has been reported.
  llvm::DenseSet<NodeId> cutAcrossGroups;
};

// A file for each.
void checkAnnotations(Checker &checker);
void checkDeclaredRules(Checker &checker);
void checkReshapes(Checker &checker);
void checkReshards(Checker &checker);
void checkParameters(Checker &checker);
void checkDefaults(Checker &checker);
void checkPipeline(Checker &checker);
void checkReshapeBorders(Checker &checker);
void reportCoverage(Checker &checker);
void reportUnreadAnnotations(Checker &checker);
void checkSegments(Checker &checker);
void checkResources(Checker &checker);

/// Returns a run of the schedule, or nothing if it has reported a fault.
std::optional<Simulation> checkSchedule(Checker &checker, const Step &step);

/// The stage as the user numbers it, whichever round of an interleaved pipeline the node is in.
std::optional<int64_t> getWrittenStage(Checker &checker, NodeId id);

/// The user of a parameter in the earliest stage, looking through ops that have no stage.
NodeId findFirstUser(Checker &checker, NodeId parameter);

/// The most of `ways` that a dimension can be split, so that no reshape downstream cuts a head.
int64_t countWaysOfWholeGroups(const Graph &graph, TensorId start, unsigned startDim, int64_t ways);

} // namespace shardopt

#endif // SHARDOPT_VERIFY_GLOBAL_CHECKER_H
