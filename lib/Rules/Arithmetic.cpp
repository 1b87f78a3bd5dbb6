#include "Rules/Arithmetic.h"

#include "Dialect/StableHLO/Attributes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace shardopt {
namespace {

using enum Arithmetic;

struct Family {
  Arithmetic kind;
  /// Negative for any number.
  int operands;
  StringLiteral upstream, stablehlo;
};

constexpr Family kFamilies[] = {
    {Convert, 1,
     "arith.extf arith.truncf arith.extsi arith.extui arith.trunci arith.sitofp arith.uitofp "
     "arith.fptosi arith.fptoui arith.index_cast arith.index_castui",
     "convert reduce_precision"},
    {Rising, 1, "math.exp math.log math.sqrt math.tanh math.floor math.ceil",
     "exponential log sqrt tanh logistic floor ceil"},
    {Negate, 1, "arith.negf", "negate"},
    {Not, 1, "", "not"},
    {Add, 2, "arith.addf arith.addi index.add complex.add", "add"},
    {Subtract, 2, "arith.subf arith.subi index.sub complex.sub", "subtract"},
    {Multiply, 2, "arith.mulf arith.muli index.mul complex.mul", "multiply"},
    {Divide, 2, "arith.divf arith.divsi arith.divui index.divs index.divu", "divide"},
    {Remainder, 2, "arith.remsi arith.remui index.rems index.remu", "remainder"},
    {MultiplyAdd, 3, "math.fma", ""},
    {Max, 2, "arith.maximumf arith.maxnumf arith.maxsi arith.maxui", "maximum"},
    {Min, 2, "arith.minimumf arith.minnumf arith.minsi arith.minui", "minimum"},
    {And, 2, "arith.andi", "and"},
    {Or, 2, "arith.ori", "or"},
    {Xor, 2, "arith.xori", "xor"},
    {Equal, 2, "arith.cmpi arith.cmpf", "compare"},
    {Select, 3, "arith.select", "select"},
    {Copy, 1, "shard.copy tensor.cast tensor.splat tensor.from_elements",
     "broadcast_in_dim transpose"},
    {Tile, -1, "ms.Tile", ""},
    {Window, -1, "tensor.extract_slice tensor.insert_slice tensor.concat tensor.pad",
     "slice pad concatenate reverse dynamic_slice dynamic_update_slice"},
    {Contract, 2, "", "dot_general convolution"},
    {Gather, -1, "tensor.extract", "gather"},
    {Scatter, 3, "", "scatter"},
    {Position, 0, "linalg.index", "iota"},
    {Random, -1, "", "rng rng_bit_generator"},
    {Undefined, -1, "tensor.empty", ""},
};

const llvm::StringMap<const Family *> &getFamilies() {
  static const auto byName = [] {
    llvm::StringMap<const Family *> families;
    for (const Family &family : kFamilies) {
      for (StringRef name : llvm::split(family.upstream, ' '))
        families[name] = &family;
      for (StringRef mnemonic : llvm::split(family.stablehlo, ' '))
        families[("stablehlo." + mnemonic).str()] = &family;
    }
    return families;
  }();
  return byName;
}

Arithmetic getComparison(Operation *op) {
  StringRef name;
  if (auto integers = dyn_cast<arith::CmpIOp>(op))
    name = arith::stringifyEnum(integers.getPredicate());
  else if (auto reals = dyn_cast<arith::CmpFOp>(op))
    name = arith::stringifyEnum(reals.getPredicate());
  else
    name = hlo::getComparisonDirection(op);
  return llvm::StringSwitch<Arithmetic>(name)
      .EndsWithLower("eq", Equal)
      .EndsWithLower("ne", NotEqual)
      .EndsWithLower("lt", Less)
      .EndsWithLower("le", LessOrEqual)
      .EndsWithLower("gt", Greater)
      .EndsWithLower("ge", GreaterOrEqual)
      .Default(Other);
}

} // namespace

Arithmetic getArithmetic(Operation *op) {
  const Family *family = getFamilies().lookup(op->getName().getStringRef());
  if (!family || (op->getNumResults() != 1 && family->kind != Random) ||
      (family->operands >= 0 && op->getNumOperands() != static_cast<unsigned>(family->operands)))
    return Other;
  return family->kind == Equal ? getComparison(op) : family->kind;
}

Arithmetic getArithmetic(Combiner combiner) {
  static constexpr Arithmetic kKinds[] = {Add, Multiply, Max, Min, Max, Min, And, Or, Xor};
  return kKinds[static_cast<int>(combiner)];
}

ArrayRef<uint64_t> getLinearOperands(Arithmetic kind) {
  static constexpr uint64_t kFirst[] = {0b1}, kBoth[] = {0b11}, kEither[] = {0b01, 0b10},
                            kChoices[] = {0b110}, kFused[] = {0b101, 0b110};
  switch (kind) {
  case Add:
  case Subtract:
    return kBoth;
  case Multiply:
  case Contract:
    return kEither;
  case Convert:
  case Negate:
  case Divide:
  case Copy:
  case Tile:
  case Gather:
    return kFirst;
  case Select:
    return kChoices;
  case MultiplyAdd:
    return kFused;
  default:
    return {};
  }
}

unsigned getCountedDim(Operation *position) {
  if (auto index = dyn_cast<linalg::IndexOp>(position))
    return index.getDim();
  return hlo::getInteger(position, "iota_dimension").value_or(0);
}

Block *getElementBody(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && structured.getBlock()->getNumArguments() == op->getNumOperands()
             ? structured.getBlock()
             : nullptr;
}

bool isBranch(Operation *op) {
  return op->getNumOperands() == 1 && (isa<scf::IfOp, scf::IndexSwitchOp>(op) ||
                                       llvm::is_contained({"if", "case"}, hlo::getMnemonic(op)));
}

unsigned getChosenRegion(Operation *branch, int64_t selector) {
  if (auto choice = dyn_cast<scf::IndexSwitchOp>(branch)) {
    const int64_t *found = llvm::find(choice.getCases(), selector);
    return found == choice.getCases().end() ? 0 : 1 + (found - choice.getCases().begin());
  }
  if (hlo::getMnemonic(branch) == "case")
    return std::min<uint64_t>(selector, branch->getNumRegions() - 1);
  return selector != 0 ? 0 : 1;
}

} // namespace shardopt
