// Ops, strategies and advice as the users of MindSpore write them in Python.

#include "Diagnostics/SourceFrames.h"
#include "Frameworks/MindSpore/Target.h"

using namespace mlir;

namespace shardopt::ms {
namespace {

/// The cell that holds a primitive, as the model's own code names it: `self.blocks[0]` for a layer
/// of MindSpore's in a list.
std::string spellOwner(Operation *op) {
  std::vector<SourcePosition> frames = getFrames(op->getLoc());
  auto scope = op->getAttrOfType<StringAttr>(names::kScope);
  std::string owner = "self";
  if (scope && !frames.empty() && isFrameworkFile(frames.front().file) &&
      StringRef(frames.front().file).contains("/nn/"))
    for (StringRef cell : llvm::split(scope.getValue(), '.'))
      owner = (llvm::all_of(cell, llvm::isDigit) ? owner + "[" + cell + "]" : "self." + cell).str();
  return owner;
}

struct PythonNotation : Notation {
  explicit PythonNotation(StringRef framework) {
    namesAxes = false;
    copyAdvice = "call .copy() on the result before it leaves the stage,";
    neighbourAdvice = "choose strategies that split the weights over neighbouring ranks";
    collectives = "The layouts and collectives are those that " + framework.str() +
                  " would choose, with full_batch=True and enable_alltoall=False. Traffic within "
                  "an op, such as a convolution's borders, is left out.";
  }

  StringRef nameOp(Operation *op) const override {
    return isa_and_present<ShardDialect>(op->getDialect()) ? op->getName().getStringRef()
                                                           : op->getName().stripDialect();
  }

  std::string spellStrategy(const Strategy &strategy) const override { return strategy.toPython(); }

  std::string spellStrategy(const InputLayouts &inputs) const override {
    auto spellDim = [](const DimSpec &dim) {
      return toPythonNames(llvm::map_to_vector(dim.cuts, [](auto &cut) { return cut.axis; }),
                           "\"None\"");
    };
    return toPythonTuple(llvm::map_to_vector(inputs.layouts, [&](auto &spec) -> std::string {
      return spec ? "layout(" + llvm::join(llvm::map_range(spec->dims, spellDim), ", ") + ")"
                  : "None";
    }));
  }

  std::optional<Call> spellCall(Operation *op, StringRef strategy) const override {
    auto instance = op->getAttrOfType<StringAttr>(names::kInstance);
    std::string receiver = instance ? spellOwner(op) + "." + instance.str() : spellConstructor(op);
    std::string call = receiver + ".shard(" + strategy.str() + ")";
    return Call{receiver, instance ? call : "calling an " + call + " here, made in __init__,"};
  }
};

} // namespace

std::unique_ptr<Notation> createNotation(StringRef framework) {
  return std::make_unique<PythonNotation>(framework);
}

} // namespace shardopt::ms
