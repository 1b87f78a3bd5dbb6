#include "Verify/Global/Checker.h"

using namespace mlir;

namespace shardopt {

Finding *Checker::report(NodeId id, Finding finding, StringRef cause) {
  return findings.add(std::move(finding), graph.getSubject(id), cause);
}

Finding *Checker::reportAnnotation(NodeId id, Severity severity, StringRef rule, StringRef clause) {
  return report(id, {severity, rule, graph.getAnnotationLocation(id), say.node(id) + " " + clause},
                say.getPlanCause(id, clause));
}

Finding Checker::describeRepair(StringRef rule, Edit<Location> edit, const Twine &done,
                                const Twine &sourceEdit) const {
  edit.isApplied = true;
  if (!target.repairsNeedSource)
    return Finding(Severity::Remark, rule, edit.position, done).withEdit(edit);
  return Finding::warning(rule, edit.position, done + "; the model still needs this edit")
      .withFix(sourceEdit)
      .withEdit(edit);
}

void Checker::addRepair(StringRef rule, NodeId node, Attribute annotation) {
  if (!options.repairs || !repaired.insert(node).second)
    return;
  std::string edit = say.edit(node, annotation);
  options.repairs->push_back(
      {describeRepair(rule, say.editData(node, annotation), say.change(node, annotation), edit),
       say.getPlanCause(node, edit),
       {{node, annotation}}});
}

void Checker::offerRepair(Finding *finding, StringRef rule, NodeId node) {
  bool wantsRepair = options.repairs && !repaired.contains(node);
  if (!finding && !wantsRepair)
    return;
  std::optional<Proposal> proposal = finder.propose(node);
  if (!proposal || (rule == "shared-layout" && !proposal->agreesOnParameters) ||
      proposal->annotation == graph.node(node).annotation)
    return;
  std::string fix = say.edit(node, proposal->annotation) + " " + say.effect(node, *proposal);
  if (finding)
    finding->withFix(fix).withEdit(say.editData(node, proposal->annotation));
  if (!wantsRepair)
    return;
  Repair repair{describeRepair(rule, say.editData(node, proposal->annotation),
                               say.change(node, proposal->annotation), fix)};
  repair.cause = say.getPlanCause(node, fix);
  for (NodeId sharer : finder.getSharers(node)) {
    repair.annotations.emplace_back(sharer, proposal->annotation);
    repaired.insert(sharer);
  }
  options.repairs->push_back(std::move(repair));
}

static void checkLayouts(Checker &checker) {
  checkDeclaredRules(checker);
  checkAnnotations(checker);
  if (!checker.devices.op)
    return;
  checkReshapes(checker);
  checkParameters(checker);
}

void checkLayouts(Program &program, FindingList &findings, const VerifyOptions &options) {
  Checker checker(program, findings, options);
  checkLayouts(checker);
}

void checkBorders(Program &program, FindingList &findings, const VerifyOptions &options) {
  Checker checker(program, findings, options);
  checkReshapeBorders(checker);
}

void verifyProgram(Program &program, FindingList &findings, const VerifyOptions &options) {
  Checker checker(program, findings, options);
  checkLayouts(checker);
  if (!options.assumesPropagation)
    checkDefaults(checker);
  checkPipeline(checker);
  checkReshapeBorders(checker);
  checker.target.checkProgram(checker);
  checkSegments(checker);
  checkReshards(checker);
  checkResources(checker);
  reportUnreadAnnotations(checker);
  reportCoverage(checker);
}

} // namespace shardopt
