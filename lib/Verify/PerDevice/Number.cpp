#include "Verify/PerDevice/Number.h"

#include <cmath>

using namespace mlir;

namespace shardopt::perdevice {

std::optional<double> toNumber(Attribute attribute) {
  if (auto real = dyn_cast_if_present<FloatAttr>(attribute))
    return real.getValueAsDouble();
  if (auto complex = dyn_cast_if_present<ArrayAttr>(attribute); complex && complex.size() == 2)
    return toNumber(complex[1]) == 0.0 ? toNumber(complex[0]) : std::nullopt;
  if (auto integer = dyn_cast_if_present<IntegerAttr>(attribute))
    return integer.getValue().roundToDouble(!integer.getType().isInteger(1) &&
                                            !integer.getType().isUnsignedInteger());
  return std::nullopt;
}

double Number::at(const SubAxes &all, int64_t device) const {
  return values[subAxes ? indexInGroup(all.getCuts(subAxes), device) : 0];
}

std::optional<Number> Number::tabulate(const SubAxes &subAxes, AxisMask over,
                                       function_ref<std::optional<double>(int64_t)> compute) {
  Cuts axes = subAxes.getCuts(over);
  int64_t count = countDevices(axes);
  if (count > kMaxValues)
    return std::nullopt;
  Number number{over, {}};
  for (int64_t position : llvm::seq(count)) {
    std::optional<double> value = compute(deviceInGroup(axes, 0, position));
    if (!value)
      return std::nullopt;
    number.values.push_back(*value);
  }
  AxisMask needed = 0;
  for (unsigned subAxis : subAxes.list(axes))
    if (llvm::any_of(llvm::seq(count), [&](int64_t position) {
          int64_t first = deviceInGroup(subAxes[subAxis], deviceInGroup(axes, 0, position), 0);
          return number.values[position] != number.values[indexInGroup(axes, first)];
        }))
      needed |= bitOf(subAxis);
  if (needed == over)
    return number;
  return tabulate(subAxes, needed, [&](int64_t device) { return number.at(subAxes, device); });
}

static std::optional<double> apply(Arithmetic kind, ArrayRef<double> x) {
  auto bits = [&](unsigned operand) { return static_cast<int64_t>(x[operand]); };
  switch (kind) {
  case Arithmetic::Convert:
  case Arithmetic::Copy:
    return x[0];
  case Arithmetic::Negate:
    return -x[0];
  case Arithmetic::Add:
    return x[0] + x[1];
  case Arithmetic::Subtract:
    return x[0] - x[1];
  case Arithmetic::Multiply:
    return x[0] * x[1];
  case Arithmetic::Divide:
    return x[0] / x[1];
  case Arithmetic::Remainder:
    return std::fmod(x[0], x[1]);
  case Arithmetic::Max:
    return std::max(x[0], x[1]);
  case Arithmetic::Min:
    return std::min(x[0], x[1]);
  case Arithmetic::And:
    return bits(0) & bits(1);
  case Arithmetic::Or:
    return bits(0) | bits(1);
  case Arithmetic::Xor:
    return bits(0) ^ bits(1);
  case Arithmetic::Equal:
    return x[0] == x[1];
  case Arithmetic::NotEqual:
    return x[0] != x[1];
  case Arithmetic::Less:
    return x[0] < x[1];
  case Arithmetic::LessOrEqual:
    return x[0] <= x[1];
  case Arithmetic::Greater:
    return x[0] > x[1];
  case Arithmetic::GreaterOrEqual:
    return x[0] >= x[1];
  case Arithmetic::Select:
    return x[0] != 0 ? x[1] : x[2];
  default:
    return std::nullopt;
  }
}

std::optional<Number> Number::compute(const SubAxes &subAxes, Arithmetic kind,
                                      ArrayRef<const Number *> operands, Type element) {
  AxisMask over = 0;
  for (const Number *operand : operands)
    over |= operand->subAxes;
  // Only those integers are followed on which signed, unsigned and exact arithmetic agree.
  bool isInteger = element.isIntOrIndex();
  unsigned width = element.isInteger() ? std::min(element.getIntOrFloatBitWidth(), 48U) : 48;
  double limit = width == 1 ? 2 : std::ldexp(1, static_cast<int>(width) - 1);
  return tabulate(subAxes, over, [&](int64_t device) -> std::optional<double> {
    auto values = llvm::map_to_vector<3>(operands, [&](auto *x) { return x->at(subAxes, device); });
    if (isInteger &&
        llvm::any_of(values, [](double x) { return x < 0 || x >= 0x1p48 || std::isnan(x); }))
      return std::nullopt;
    if (element.isInteger(1) && kind == Arithmetic::Not)
      return values[0] == 0;
    std::optional<double> result = apply(kind, values);
    if (!result || std::isnan(*result) || !isInteger)
      return result && !std::isnan(*result) ? result : std::nullopt;
    if (element.isInteger(1) && *result != 0 && *result != 1)
      return std::nullopt;
    return *result >= 0 && *result < limit ? std::optional(std::trunc(*result)) : std::nullopt;
  });
}

} // namespace shardopt::perdevice
