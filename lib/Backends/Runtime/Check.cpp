#include "Backends/Runtime/Check.h"

#include "Support/Wording.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace shardopt;

/// Masks hold numbers near the end of their type's range, which would hide every other error.
static double findMeanSize(const HostTensor &tensor) {
  double huge = tensor.scalar == Scalar{Scalar::Float, 2} ? 1e4 : 1e9, sum = 0, count = 0;
  for (int64_t index = 0, end = tensor.getNumElements(); index < end; ++index) {
    double size = std::abs(tensor.scalar.readReal(tensor.getElement(index)));
    sum += size < huge ? size : 0;
    count += size < huge;
  }
  return count == 0 ? 0 : sum / count;
}

static double measureError(Scalar scalar, const char *actual, const char *expected, double mean) {
  if (scalar.isInteger())
    return scalar.readInteger(actual) == scalar.readInteger(expected) ? 0 : INFINITY;
  double got = scalar.readReal(actual), wanted = scalar.readReal(expected);
  if (got == wanted || (std::isnan(got) && std::isnan(wanted)))
    return 0;
  double error = std::abs(got - wanted) / (std::abs(wanted) + mean);
  return std::isnan(error) ? INFINITY : error;
}

/// Names the device of a replica that holds an element.
static std::string describePlace(const Port &port, const HostTensor &tensor, int64_t index,
                                 int64_t replica, int64_t numDevices) {
  HostTensor::Shape position(tensor.shape.size());
  for (size_t dim = position.size(); dim-- > 0; index /= tensor.shape[dim])
    position[dim] = index % tensor.shape[dim];
  int64_t device = replica;
  for (auto [split, size, at] : llvm::zip(port.layout.getSplits(), tensor.shape, position)) {
    auto holds = [&](const Run &run) {
      return run.globalBegin <= at && at < run.globalBegin + run.length;
    };
    for (int64_t piece = 1; llvm::none_of(split.getRuns(size, device), holds); ++piece)
      device = deviceInGroup(split.getAxes(), device, piece);
  }
  return (position.empty() ? "" : "at " + formatShape(position) + " ") + "device " +
         std::to_string(device % numDevices) + (port.layout.isPartial() ? "'s group" : "");
}

std::optional<std::string> Comparison::compare(const Port &port, const HostTensor &given,
                                               function_ref<const HostTensor *(int64_t)> getPart) {
  HostTensor expected = given.asReal();
  double mean = findMeanSize(expected);
  for (int64_t replica : findReplicas(mesh, port)) {
    std::optional<HostTensor> whole = assemble(port, replica, getPart);
    if (!whole || whole->shape != given.shape)
      return "has parts that do not make up the shape " + formatShape(given.shape) +
             " of the unsplit run";
    HostTensor actual = whole->asReal();
    int64_t wrong = 0, worst = 0, count = expected.getNumElements();
    double largest = 0;
    for (int64_t index = 0; index < count; ++index) {
      double error =
          measureError(expected.scalar, actual.getElement(index), expected.getElement(index), mean);
      wrong += error > tolerance;
      worst = error > largest ? index : worst;
      largest = std::max(largest, error);
    }
    largestError = std::max(largestError, largest);
    if (wrong != 0)
      return llvm::formatv("differs from the unsplit run in {0} of {1}; {2} has {3}, not {4}",
                           wrong, countNoun(count, "element"),
                           describePlace(port, expected, worst, replica, numDevices),
                           actual.spellElement(worst), expected.spellElement(worst))
          .str();
  }
  return std::nullopt;
}

double shardopt::getDefaultTolerance(ModuleOp module) {
  double tolerance = 1e-9;
  module.walk([&](Operation *op) {
    for (Type type : op->getResultTypes()) {
      Type element = getElementTypeOrSelf(type);
      if (auto complex = dyn_cast<ComplexType>(element))
        element = complex.getElementType();
      tolerance = std::max(tolerance, element.isBF16()  ? 0.15
                                      : element.isF16() ? 0.03
                                      : element.isF32() ? 1e-3
                                                        : 0);
    }
  });
  return tolerance;
}

LogicalResult shardopt::checkSameSignature(const Signature &global, const Signature &lowered,
                                           Location location) {
  auto spell = [](ArrayRef<Port> ports, size_t index) {
    return index < ports.size() ? ports[index].spellType() : "missing";
  };
  for (auto [kind, ports] :
       {std::pair("argument", &Signature::arguments), std::pair("result", &Signature::results)})
    for (size_t index : llvm::seq(std::max((global.*ports).size(), (lowered.*ports).size())))
      if (spell(global.*ports, index) != spell(lowered.*ports, index))
        return Finding::error("bad-input", location,
                              llvm::formatv("{0} {1} is {2} here, and {3} in the unsplit program",
                                            kind, index, spell(lowered.*ports, index),
                                            spell(global.*ports, index)))
            .emit();
  return success();
}

static bool isAllNaN(const HostTensor &given) {
  HostTensor tensor = given.asReal();
  return tensor.getNumElements() != 0 &&
         llvm::all_of(llvm::seq(tensor.getNumElements()), [&](int64_t index) {
           return std::isnan(tensor.scalar.readReal(tensor.getElement(index)));
         });
}

std::vector<Finding> shardopt::compareResults(Comparison &comparison, const Signature &lowered,
                                              const DeviceReports &reports,
                                              const DeviceReport &expected) {
  std::vector<Finding> findings;
  for (auto [index, port] : llvm::enumerate(lowered.results)) {
    const HostTensor &wanted = expected.outputs.at(index).back();
    auto getPart = [&](int64_t device) { return &reports[device].outputs.at(index).back(); };
    if (std::optional<std::string> difference = comparison.compare(port, wanted, getPart))
      findings.push_back(
          Finding::error("mismatch", port.location, "'" + port.name + "' " + *difference));
    else if (isAllNaN(wanted))
      findings.push_back(
          Finding::warning("weak-check", port.location,
                           "'" + port.name +
                               "' is NaN everywhere in both runs, which proves little")
              .withFix("pass inputs that suit the program with --input"));
  }
  return findings;
}

LogicalResult shardopt::checkLowering(ModuleOp global, ModuleOp lowered, uint64_t seed) {
  FailureOr<func::FuncOp> globalEntry = findEntry(global), loweredEntry = findEntry(lowered);
  if (failed(globalEntry) || failed(loweredEntry))
    return failure();
  FailureOr<Launcher> unsplit = Launcher::compile(*globalEntry, /*optLevel=*/0);
  if (failed(unsplit))
    return failure();
  FailureOr<Launcher> split = Launcher::compile(*loweredEntry, /*optLevel=*/0);
  std::vector<HostTensor> inputs;
  if (failed(split) ||
      failed(checkSameSignature(unsplit->getSignature(), split->getSignature(),
                                loweredEntry->getLoc())) ||
      failed(seedInputs(*globalEntry, unsplit->getSignature(), seed, inputs)))
    return failure();
  FailureOr<DeviceReports> expected = unsplit->runOnThreads(inputs);
  if (failed(expected))
    return failure();
  FailureOr<DeviceReports> reports = split->runOnThreads(inputs);
  if (failed(reports))
    return failure();
  Comparison comparison(split->getSignature().mesh, getDefaultTolerance(global));
  bool matches = true;
  for (const Finding &finding :
       compareResults(comparison, split->getSignature(), *reports, expected->front()))
    matches &= succeeded(finding.emit());
  return success(matches);
}
