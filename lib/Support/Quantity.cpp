#include "Support/Quantity.h"

#include <charconv>
#include <cmath>

using namespace llvm;

std::optional<double> shardopt::parseQuantity(StringRef text, ArrayRef<Unit> units,
                                              double leastBare) {
  text = text.trim();
  double amount = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), amount);
  if (error != std::errc() || !std::isfinite(amount))
    return std::nullopt;
  StringRef name = text.drop_front(end - text.begin()).trim();
  auto alike =
      make_filter_range(units, [&](Unit unit) { return unit.name.equals_insensitive(name); });
  for (const Unit &unit : alike)
    if (unit.name == name || hasSingleElement(alike))
      return amount * unit.times / unit.over;
  return name.empty() && (amount == 0 || amount >= leastBare) ? std::optional(amount)
                                                              : std::nullopt;
}
