// Each step as a pass, for exact ordering and for plugins.

#include "shardopt/Passes.h"

#include "Driver/Steps.h"
#include "Export/StableHLO.h"
#include "Import/StableHLO/Import.h"
#include "Import/TorchOps.h"
#include "Transforms/Lower.h"
#include "shardopt/Dialect/Shard.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/BuiltinDialect.h"

using namespace mlir;

namespace shardopt {

#define GEN_PASS_DEF_SHARDIMPORTSTABLEHLOPASS
#define GEN_PASS_DEF_SHARDEXPORTSTABLEHLOPASS
#define GEN_PASS_DEF_SHARDPLANPASS
#define GEN_PASS_DEF_SHARDFIXBORDERSPASS
#define GEN_PASS_DEF_SHARDFIXPASS
#define GEN_PASS_DEF_SHARDPROPAGATEPASS
#define GEN_PASS_DEF_SHARDVERIFYPASS
#define GEN_PASS_DEF_SHARDLOWERPASS
#include "shardopt/Passes.h.inc"

namespace {

/// Listing the dialect as a dependency would abort mlir-opt, whose registry has the name `shard`
/// under upstream's type. An extension loads it without naming it.
template <typename Base>
struct LoadsDialect : Base {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registry.addExtension(
        +[](MLIRContext *context, BuiltinDialect *) { context->loadDialect<ShardDialect>(); });
  }
};

/// A pass may get a module that the command's reader has not seen.
LogicalResult importForeignOps(ModuleOp module) {
  expandTorchOps(module);
  return importStableHLO(module);
}

/// Runs the one step that `step` turns on.
template <typename Derived, template <typename> typename Base, bool Steps::*step>
struct StepPass : LoadsDialect<Base<Derived>> {
  void runOnOperation() override {
    Steps steps;
    steps.*step = true;
    if (failed(importForeignOps(this->getOperation())) ||
        failed(runSteps(this->getOperation(), steps)))
      this->signalPassFailure();
  }
};

struct ShardFixBordersPass
    : StepPass<ShardFixBordersPass, impl::ShardFixBordersPassBase, &Steps::fixBorders> {};
struct ShardFixPass : StepPass<ShardFixPass, impl::ShardFixPassBase, &Steps::fix> {};
struct ShardPropagatePass
    : StepPass<ShardPropagatePass, impl::ShardPropagatePassBase, &Steps::propagate> {};
struct ShardVerifyPass : StepPass<ShardVerifyPass, impl::ShardVerifyPassBase, &Steps::verify> {};
struct ShardLowerPass : StepPass<ShardLowerPass, impl::ShardLowerPassBase, &Steps::lower> {};

struct ShardImportStableHLOPass
    : LoadsDialect<impl::ShardImportStableHLOPassBase<ShardImportStableHLOPass>> {
  void runOnOperation() override {
    if (failed(importStableHLO(getOperation())))
      signalPassFailure();
  }
};

struct ShardExportStableHLOPass
    : LoadsDialect<impl::ShardExportStableHLOPassBase<ShardExportStableHLOPass>> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(importForeignOps(module)) || failed(verifyAndLowerModule(module)) ||
        failed(exportStableHLO(module)))
      signalPassFailure();
  }
};

struct ShardPlanPass : LoadsDialect<impl::ShardPlanPassBase<ShardPlanPass>> {
  using LoadsDialect::LoadsDialect;

  void runOnOperation() override {
    auto getCount = [](int64_t count) { return count ? std::optional(count) : std::nullopt; };
    if (failed(importForeignOps(getOperation())) ||
        failed(
            configureModule(getOperation(), {file, target, getCount(devices), getCount(stages)})))
      signalPassFailure();
  }
};

} // namespace
} // namespace shardopt
