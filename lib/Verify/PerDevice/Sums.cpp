// Where a sum may stay pending, and what counts a term too often or divides by the wrong count.

#include "Verify/PerDevice/Combination.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace shardopt::states {

/// Whether the formula divides by the size of a group with the atom in it, as a mean does.
bool Combination::averages(bool mayBeLarger) const {
  if (!divisor || *divisor <= 1 || *divisor >= 0x1p40 || std::isnan(*divisor))
    return false;
  int64_t count = std::llround(*divisor);
  // A reciprocal such as 1/3 was rounded to the type of the elements.
  return std::abs(*divisor - static_cast<double>(count)) < *divisor / 128 &&
         count % context.atoms[atom].size == 0 &&
         (mayBeLarger || context.atoms.getMesh().getNumDevices() % count == 0);
}

bool Combination::keepsPlainSum() const {
  auto isPlain = [&](const Input &input) { return trackOf(input).isPlainSum; };
  auto isZero = [](const Input &input) { return input.state->getConstant() == 0.0; };
  return (kind == Arithmetic::Copy || kind == Arithmetic::Convert || kind == Arithmetic::Add) &&
         llvm::count_if(inputs, isPlain) == 1 &&
         llvm::count_if(inputs, isZero) + 1 == static_cast<ptrdiff_t>(inputs.size());
}

/// Whether the formula divides a sum over all devices by the number of one device's terms.
bool Combination::dividesByLocalCount(const Track &track, const Event *reduction) const {
  return !context.isStrict && track.isPlainSum && !track.fault && !track.isLoose && reduction &&
         reduction->terms > 1 && divisor == static_cast<double>(reduction->terms);
}

bool Combination::isLinear() const {
  // A conversion to integers rounds each device's share, and so does their division.
  if (kind == Arithmetic::Convert && isInteger())
    return !formula.element.isInteger(1) &&
           getElementTypeOrSelf(formula.op->getOperand(0)).isIntOrIndex();
  return kind != Arithmetic::Divide || !isInteger();
}

/// The inputs that lack a reading in a linear set which holds all of `needed`. Nothing if there
/// is no such set.
std::optional<uint64_t> Combination::findLacking(uint64_t needed, CombinerMask combiner) const {
  std::optional<uint64_t> best;
  for (uint64_t set : isLinear() ? formula.linear : ArrayRef<uint64_t>()) {
    if (needed & ~set)
      continue;
    uint64_t lacking = 0;
    bool hasInput = false;
    for (const Input &input : inputs) {
      const Track &track = trackOf(input);
      hasInput |= (set & input.bit) != 0;
      if (set & input.bit && track.kind != Track::Varying && !(track.getCombiners() & combiner))
        lacking |= input.bit;
    }
    if (hasInput && (!best || !lacking))
      best = lacking;
  }
  return best;
}

/// A whole value that was counted too often stays in doubt while a division may still follow.
const Fault *Combination::settleDoubts() {
  const Fault *open = nullptr;
  size_t doubted =
      llvm::count_if(inputs, [&](const Input &input) { return trackOf(input).isInDoubt(); });
  if (doubted == 0 || (doubted == 2 && kind == Arithmetic::Divide))
    return nullptr;
  for (const Input &input : inputs) {
    const Track &track = trackOf(input);
    if (!track.isInDoubt())
      continue;
    bool isScalar = getShape(track.origin->site.op->getResult(0)).empty();
    if (track.fault->kind != Fault::ReducesSplit && averages(isScalar))
      continue;
    bool isAlone = llvm::all_of(inputs, [&](const Input &other) {
      return &other == &input || (other.state->isConstant && trackOf(other).kind == Track::Whole);
    });
    if (isAlone && findLacking(input.bit, kSum))
      open = track.fault;
    else
      context.reportDoubt(track, atom);
  }
  return open;
}

void Combination::checkDivisionOfSum(const Track &sum, Track &result) {
  const Event *reduction = sum.origin->cause;
  if (!reduction)
    return;
  Track pending = Track::of(Track::Parts, reduction);
  if (!averages() && dividesByLocalCount(sum, reduction))
    result.fault = context.blame(Fault::LocalMean, formula.op, pending);
  // A mean divides by the size of the very group that summed. Another divisor is a mere scale.
  auto reduce = dyn_cast<AllReduceOp>(sum.origin->site.op);
  if (reduce && averages() && context.isManual && reduction->isContraction() &&
      std::llround(divisor.value_or(0)) == countDevices(context.atoms.resolve(reduce.getAxes())))
    context.report(Fault::AveragesProduct, formula.op, pending, atom);
}

/// Whether a varying input scales the result, so that it is no plain sum any more.
bool Combination::isScaledPerDevice() const {
  return (kind == Arithmetic::Multiply || kind == Arithmetic::Divide ||
          kind == Arithmetic::Contract) &&
         find(Track::Varying);
}

const Fault *Combination::blameFold(uint64_t lacking, const Track &pending) {
  const State &whole =
      *llvm::find_if(inputs, [&](const Input &input) { return input.bit & lacking; })->state;
  const Event *root = getRoot(pending);
  bool isUpdate = (whole.followsParameter && kind == Arithmetic::Subtract) ||
                  (whole.followsArgument && root && root->isOverBatch);
  return context.blame(isUpdate           ? Fault::UnreducedGradient
                       : whole.isConstant ? Fault::ConstantInSum
                                          : Fault::WholeInSum,
                       formula.op, pending);
}

void Combination::passSum(Track &result, uint64_t parts) {
  const Track &first = trackOf(*find(Track::Parts));
  std::optional<uint64_t> lacking = findLacking(parts, kSum);
  if (!lacking || *lacking & parts || isScaledPerDevice() || (*lacking && result.isSplit()))
    return;
  result.combiners |= kSum;
  if (const Input *flawed = find([](const Track &t) { return t.kind == Track::Parts && t.fault; }))
    result.fault = trackOf(*flawed).fault;
  bool isMean = result.fault && result.fault->kind == Fault::LocalMean;
  bool isScaled = kind == Arithmetic::Multiply || kind == Arithmetic::Divide;
  // Only some devices may have folded a whole value in, or they may weigh their means.
  if (averages() || (kind == Arithmetic::Select && find(Track::Varying)) ||
      (isMean && isScaled && !(divisor > 1.0)))
    result.fault = nullptr;
  if (*lacking && (!result.fault || isMean))
    result.fault = blameFold(*lacking, first);
  else if (dividesByLocalCount(first, getRoot(first)))
    result.fault = context.blame(Fault::LocalMean, formula.op, first);
}

} // namespace shardopt::states
