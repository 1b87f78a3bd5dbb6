// MindSpore cuts both layouts finely enough that each dimension has one axis at most. It then
// gathers every axis that is not in its place, and slices only after that.

#include "Frameworks/MindSpore/Target.h"

#include <set>

namespace shardopt::ms {
namespace {

/// The axes of one dimension, by how many pieces the axes before them make.
using Digits = std::map<int64_t, Cut>;

/// Divides the axis at `position` into a major part of `size` and the rest. False if it cannot be.
bool divide(Digits &digits, int64_t position, int64_t size) {
  Cut axis = digits[position];
  if (axis.size % size != 0)
    return false;
  digits[position] = axis.major(size);
  digits[position * size] = axis.minor(axis.size / size);
  return true;
}

class Redistribution {
public:
  Redistribution(const Layout &from, const Layout &to) {
    for (const Layout *layout : {&from, &to}) {
      for (const Split &split : layout->getSplits()) {
        Digits &digits = dims.emplace_back();
        int64_t position = 1;
        for (Cut cut : split.getCuts()) {
          if (cut.isAxis())
            digits[position] = cut;
          position *= cut.size;
        }
      }
    }
    Progress progress = Progress::Refined;
    while (progress == Progress::Refined)
      progress = refine();
    if (progress == Progress::Done) {
      gatherMisplaced();
      return;
    }
    for (const Split &split : llvm::reverse(from.getSplits()))
      if (split.getCount() > 1)
        gather(split.getAxes());
  }

  llvm::SmallVector<Gather> gathers;

private:
  enum class Progress : uint8_t { Refined, Done, Impossible };

  Progress refine() {
    std::set<int64_t> strides;
    for (const Digits &digits : dims)
      for (Cut axis : llvm::make_second_range(digits))
        strides.insert({axis.stride, axis.stride * axis.size});
    for (auto [index, digits] : llvm::enumerate(dims)) {
      const Digits &other = dims[(index + dims.size() / 2) % dims.size()];
      for (auto [position, axis] : digits) {
        int64_t end = axis.stride * axis.size, stride = *strides.upper_bound(axis.stride);
        auto next = other.upper_bound(position);
        bool isDivided = false;
        if (stride < end)
          isDivided = end % stride == 0 && divide(digits, position, end / stride);
        else if (next != other.end() && next->first < position * axis.size)
          isDivided =
              next->first % position == 0 && divide(digits, position, next->first / position);
        else if (next == other.end() || next->first % (position * axis.size) == 0)
          continue;
        return isDivided ? Progress::Refined : Progress::Impossible;
      }
    }
    return Progress::Done;
  }

  void gather(const Cuts &axes) {
    gathers.push_back({axes, share});
    share *= static_cast<double>(countDevices(axes));
  }

  void gatherMisplaced() {
    size_t rank = dims.size() / 2;
    for (size_t dim : llvm::reverse(llvm::seq(rank)))
      for (auto [position, axis] : llvm::reverse(dims[dim]))
        if (dims[rank + dim][position] != axis)
          gather({axis});
  }

  /// Those of the first layout, then those of the second.
  llvm::SmallVector<Digits, 8> dims;
  double share = 1;
};

} // namespace

llvm::SmallVector<Gather> planRedistribution(const Layout &from, const Layout &to) {
  return Redistribution(from, to).gathers;
}

} // namespace shardopt::ms
