// Breaks the collectives of lowered programs, runs each mutant to learn whether it really gives
// another result, and counts how many of those the static checks find.
//
// SHARDOPT_MUTANTS sets the number of each kind, and SHARDOPT_MODEL names an annotated program to
// take in place of the random ones. SHARDOPT_MISSES names a folder for the mutants that get
// through.

#include "Trial.h"

#include "Dialect/Collectives.h"
#include "Verify/PerDevice/Check.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"

#include <fstream>

using namespace mlir;

namespace shardopt::test {
namespace {

AxesAttr getAxes(Operation *op) { return op->getAttrOfType<AxesAttr>("axes"); }

/// Each device carries on with its own data, repeated or cut to the result's shape.
bool drop(Operation *op, Dice &) {
  OpBuilder builder(op);
  Value value = op->getOperand(0);
  auto repeat = [&](uint64_t dim) {
    SmallVector<Value> copies(countDevices(resolveAxes(op, getAxes(op))), value);
    value = tensor::ConcatOp::create(builder, op->getLoc(), dim, copies);
  };
  auto cut = [&](uint64_t dim) {
    value =
        AllSliceOp::create(builder, op->getLoc(), op->getResultTypes()[0], value, getAxes(op), dim);
  };
  if (auto gather = dyn_cast<AllGatherOp>(op))
    repeat(gather.getDim());
  if (auto scatter = dyn_cast<ReduceScatterOp>(op))
    cut(scatter.getDim());
  if (auto exchange = dyn_cast<AllToAllOp>(op)) {
    repeat(exchange.getConcatDim());
    cut(exchange.getSplitDim());
  }
  op->replaceAllUsesWith(ValueRange(value));
  op->erase();
  return true;
}

bool repeat(Operation *op, Dice &) {
  OpBuilder builder(op);
  Value input = op->getOperand(0);
  if (auto scatter = dyn_cast<ReduceScatterOp>(op))
    op->setOperand(0, AllReduceOp::create(builder, op->getLoc(), input.getType(), input,
                                          scatter.getAxes(), scatter.getCombiner()));
  else if (input.getType() == op->getResultTypes()[0])
    op->setOperand(0, builder.clone(*op)->getResult(0));
  return op->getOperand(0) != input;
}

/// Another group, or the same in another order. Only an all-reduce may change its size.
bool changeAxes(Operation *op, Dice &dice) {
  auto mesh = *op->getParentOfType<ModuleOp>().getOps<MeshOp>().begin();
  Cuts own = resolveAxes(op, getAxes(op));
  for (int attempt = 0; attempt < 16; ++attempt) {
    Cuts axes = mesh.getMesh().getCuts();
    dice.shuffle(axes);
    axes.truncate(dice.below(static_cast<int64_t>(axes.size()) + 1));
    if (axes.empty() || axes == own ||
        (!isa<AllReduceOp>(op) && countDevices(axes) != countDevices(own)))
      continue;
    op->setAttr("axes", getAxesAttr(mesh, axes));
    return true;
  }
  return false;
}

bool changeCombiner(Operation *op, Dice &dice) {
  auto own = op->getAttrOfType<CombinerAttr>("combiner");
  auto other =
      dice.pick<Combiner>({Combiner::Sum, Combiner::Product, Combiner::Max, Combiner::Min});
  if (!own || own.getValue() == other)
    return false;
  op->setAttr("combiner", CombinerAttr::get(op->getContext(), other));
  return true;
}

/// Moves the op that uses a collective's result before it, or the one that makes its operand after.
bool moveAcross(Operation *op, Dice &dice) {
  if (!isa<AllReduceOp, PermuteOp>(op))
    return false;
  auto isTensor = [](Value value) { return isa<RankedTensorType>(value.getType()); };
  auto applyTo = [&](Value value, OpBuilder builder) {
    Operation *moved = builder.clone(*op);
    moved->setOperand(0, value);
    moved->getResult(0).setType(value.getType());
    return moved;
  };
  Value input = op->getOperand(0);
  if (dice.oneIn(2)) {
    Operation *producer = input.getDefiningOp();
    if (!producer || !input.hasOneUse() || producer->getNumOperands() == 0 ||
        !isTensor(producer->getOperand(0)))
      return false;
    producer->setOperand(0, applyTo(producer->getOperand(0), OpBuilder(producer))->getResult(0));
    return drop(op, dice);
  }
  if (op->use_empty())
    return false;
  Operation *user = *op->user_begin();
  if (user->getNumResults() != 1 || !isTensor(user->getResult(0)))
    return false;
  user->replaceUsesOfWith(op->getResult(0), input);
  Operation *moved = applyTo(user->getResult(0), OpBuilder(user->getNextNode()));
  user->getResult(0).replaceAllUsesExcept(moved->getResult(0), moved);
  return true;
}

struct Mutation {
  const char *name;
  bool (*apply)(Operation *, Dice &);
};

constexpr Mutation kMutations[] = {{"drop", drop},
                                   {"repeat", repeat},
                                   {"axis", changeAxes},
                                   {"combiner", changeCombiner},
                                   {"move", moveAcross}};

bool mutate(Trial &trial, const Mutation &mutation) {
  SmallVector<Operation *> collectives;
  trial.lowered->walk([&](Operation *op) {
    if (isa<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp, PermuteOp>(op))
      collectives.push_back(op);
  });
  Dice dice(trial.seed);
  dice.shuffle(collectives);
  return llvm::any_of(collectives, [&](Operation *op) { return mutation.apply(op, dice); }) &&
         succeeded(verify(*trial.lowered));
}

struct Tally {
  void print(StringRef name) const {
    llvm::outs() << llvm::formatv("| {0} | {1} | {2} | {3} | {4} |\n", name, mutants, effective,
                                  asLowering, asHandWritten);
  }

  uint64_t mutants = 0, effective = 0, asLowering = 0, asHandWritten = 0;
};

TEST(Mutants, AreFoundStatically) {
  uint64_t wanted = getSetting("SHARDOPT_MUTANTS", 40), seed = getSetting("SHARDOPT_FIRST_SEED", 0);
  std::string model = llvm::sys::Process::GetEnv("SHARDOPT_MODEL").value_or("");
  std::optional<std::string> misses = llvm::sys::Process::GetEnv("SHARDOPT_MISSES");
  llvm::outs() << "| Mutation | Mutants | Change the result | `--check-lowering` | `--verify` |\n";
  Tally total;
  for (const Mutation &mutation : kMutations) {
    Tally own;
    for (uint64_t last = seed + 20 * wanted; own.mutants < wanted && seed < last; ++seed) {
      Trial trial(seed, model);
      ASSERT_TRUE(trial.lowered) << trial.errors;
      if (!mutate(trial, mutation))
        continue;
      bool isEffective = !trial.agrees();
      ASSERT_TRUE(!isEffective || StringRef(trial.errors).contains("[mismatch]") ||
                  StringRef(trial.errors).contains("[device-failed]"))
          << trial.errors;
      bool asLowering = isEffective && !trial.find(checkLoweredModule).empty();
      bool asHandWritten = isEffective && !trial.find(checkCollectives).empty();
      for (Tally *tally : {&own, &total}) {
        ++tally->mutants;
        tally->effective += isEffective;
        tally->asLowering += asLowering;
        tally->asHandWritten += asHandWritten;
      }
      if (misses && isEffective && !(asLowering && asHandWritten))
        std::ofstream(llvm::formatv("{0}/{1}-{2}-{3}.mlir", *misses, asLowering ? "verify" : "both",
                                    mutation.name, seed)
                          .str())
            << Trial::print(trial.lowered);
    }
    own.print(mutation.name);
  }
  total.print("all");
  EXPECT_GE(total.effective, wanted);
  EXPECT_GE(100 * total.asLowering, 95 * total.effective);
  EXPECT_GE(100 * total.asHandWritten, 95 * total.effective);
}

} // namespace
} // namespace shardopt::test
