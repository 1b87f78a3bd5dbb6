#ifndef SHARDOPT_VERIFY_PERDEVICE_COMBINATION_H
#define SHARDOPT_VERIFY_PERDEVICE_COMBINATION_H

#include "Verify/PerDevice/Combine.h"

namespace shardopt::states {

/// One call of `combine`, which works an atom at a time.
class Combination {
public:
  Combination(Context &context, const Formula &formula, llvm::ArrayRef<const State *> states);

  State run();

private:
  struct Input {
    const State *state;
    uint64_t bit;
  };

  bool isInteger() const { return formula.element.isIntOrIndex(); }
  const Track &trackOf(const Input &input) const { return input.state->tracks[atom]; }

  const Input *find(llvm::function_ref<bool(const Track &)> matches) const;
  const Input *find(Track::Kind wanted) const;
  void describeValue(State &result) const;
  Track combineTracks();
  Track combineWhole(const Fault *doubt);
  bool movesElements() const;
  bool rescalesLocalExtreme() const;
  bool meetsParts(const Track &spoiled) const;
  Track passSpoiled(const Input &input) const;
  std::optional<Track> checkMask();
  const Input *findWholeAlong(unsigned dim) const;
  void keepCommonPlaces(Track &result) const;
  bool risesWith(const Input &input) const;
  CombinerMask passOtherCombiners(uint64_t parts) const;
  Track combineParts(const Fault *doubt);
  Track explainLoss();
  void checkOrder(State &result);

  // Sums and means, in Sums.cpp.
  bool averages(bool mayBeLarger = false) const;
  bool keepsPlainSum() const;
  bool dividesByLocalCount(const Track &track, const Event *reduction) const;
  bool isLinear() const;
  std::optional<uint64_t> findLacking(uint64_t needed, CombinerMask combiner) const;
  const Fault *settleDoubts();
  void checkDivisionOfSum(const Track &sum, Track &result);
  bool isScaledPerDevice() const;
  const Fault *blameFold(uint64_t lacking, const Track &pending);
  void passSum(Track &result, uint64_t parts);

  Context &context;
  const Formula &formula;
  Arithmetic kind;
  llvm::ArrayRef<const State *> states;
  /// Without those that are undefined.
  llvm::SmallVector<Input, 4> inputs;
  /// Set if the formula scales one input by a constant.
  std::optional<double> divisor;
  unsigned atom = 0;
};

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_COMBINATION_H
