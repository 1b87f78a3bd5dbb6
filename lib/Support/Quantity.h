#ifndef SHARDOPT_SUPPORT_QUANTITY_H
#define SHARDOPT_SUPPORT_QUANTITY_H

// Amounts with a unit, such as "1.5 GB".

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace shardopt {

/// An amount in this unit is `amount * times / over`, which keeps round figures exact.
struct Unit {
  llvm::StringLiteral name;
  double times, over = 1;
};

/// In bytes, the largest first.
inline constexpr Unit kSizes[] = {{"TiB", 0x1p40}, {"TB", 1e12},    {"GiB", 0x1p30},
                                  {"GB", 1e9},     {"MiB", 0x1p20}, {"MB", 1e6},
                                  {"KiB", 0x1p10}, {"kB", 1e3},     {"B", 1}};

/// Letter case matters only where it tells two units apart. A number without a unit is taken as it
/// is, if it is 0 or at least `leastBare`.
std::optional<double> parseQuantity(llvm::StringRef text, llvm::ArrayRef<Unit> units,
                                    double leastBare = 0);

} // namespace shardopt

#endif // SHARDOPT_SUPPORT_QUANTITY_H
