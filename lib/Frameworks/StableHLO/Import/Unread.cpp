#include "Frameworks/StableHLO/Import/Steps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace shardopt {
namespace {

/// On its way through XLA, Shardy keeps its attributes as strings under names of this prefix.
constexpr StringLiteral kPackedPrefix = "xla.sdy.";

bool hasPackedEntry(Attribute attribute) {
  auto entries = dyn_cast<DictionaryAttr>(attribute);
  return entries && llvm::any_of(entries, [](NamedAttribute entry) {
           return entry.getName().getValue().starts_with(kPackedPrefix);
         });
}

class UnreadShardings {
public:
  UnreadShardings(bool hasMesh, FindingList &findings) : hasMesh(hasMesh), findings(findings) {}

  void visitOp(Operation *op) {
    StringRef name = op->getName().getStringRef();
    bool isCustomCall = hlo::getMnemonic(op) == "custom_call", isShardy = name.starts_with("sdy.");
    // A callback without results names the device on which it runs.
    bool takesSharding = !isShardy && (op->getNumResults() != 0 || isCustomCall);
    visitAttributes(op->getRawDictionaryAttrs(), op->getLoc(), takesSharding, isShardy);
    if (!op->isRegistered())
      visitAttributes(op->getPropertiesAsAttribute(), op->getLoc(), false, isShardy);
    if (auto function = dyn_cast<func::FuncOp>(op))
      for (ArrayAttr all : {function.getAllArgAttrs(), function.getAllResultAttrs()})
        for (Attribute one : all ? all.getValue() : ArrayRef<Attribute>())
          visitAttributes(one, op->getLoc(), !function.isExternal(), false);
    StringRef target = hlo::getCallTarget(op);
    if (llvm::is_contained({"Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape"}, target))
      refuseGspmd(op->getLoc());
    if (target.starts_with(kPackedPrefix))
      refusePacked(op->getLoc());
    if (name == "sdy.sharding_group")
      findings.add(Finding::warning("unchecked", op->getLoc(),
                                    "the values of this sharding group may get different layouts")
                       .withFix("give each of them the same sharding constraint"),
                   op);
  }

private:
  /// Shardy's own ops keep shardings under names of their own.
  void visitAttributes(Attribute all, Location loc, bool takesSharding, bool isShardy) {
    auto attributes = dyn_cast_if_present<DictionaryAttr>(all);
    if (!attributes)
      return;
    for (NamedAttribute attribute : attributes) {
      StringRef name = attribute.getName();
      if (isGspmd(attribute))
        refuseGspmd(loc);
      else if (name == "mhlo.frontend_attributes" && hasPackedEntry(attribute.getValue()))
        refusePacked(loc);
      else if (name == kSdySharding ? !takesSharding
                                    : !isShardy && isa<OpaqueAttr>(attribute.getValue()) &&
                                          hlo::parseShardings(attribute.getValue()))
        refuse(loc, "the sharding in " + name + " is not read here",
               "put it in sdy.sharding, on an op that computes a value, or on an argument or "
               "result of a function with a body");
    }
  }

  bool isGspmd(NamedAttribute attribute) const {
    auto text = dyn_cast<StringAttr>(attribute.getValue());
    return llvm::is_contained(
               {"mhlo.sharding", "mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding"},
               attribute.getName().getValue()) &&
           (hasMesh || !text || text != "{replicated}");
  }

  void refuseGspmd(Location loc) {
    refuse(loc, "this sharding is in GSPMD's notation, which names no mesh",
           "lower the program with jax_use_shardy_partitioner set to True");
  }

  void refusePacked(Location loc) {
    refuse(loc, "Shardy's annotations here are packed for XLA, and are not read",
           "pass the module as JAX lowers it, before Shardy's passes have run");
  }

  void refuse(Location loc, const Twine &text, const Twine &fix) {
    findings.add(Finding::error("unsupported", loc, text).withFix(fix));
  }

  bool hasMesh;
  FindingList &findings;
};

} // namespace

void reportUnreadShardings(ModuleOp module, bool hasMesh, FindingList &findings) {
  UnreadShardings unread(hasMesh, findings);
  module.walk<WalkOrder::PreOrder>([&](Operation *op) { unread.visitOp(op); });
}

} // namespace shardopt
