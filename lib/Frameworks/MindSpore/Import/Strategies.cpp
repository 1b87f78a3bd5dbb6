// Turns MindSpore's strategies and layouts into the shard dialect's.

#include "Frameworks/MindSpore/Import/Spellings.h"

#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

using namespace mlir;

namespace shardopt::ms {
namespace {

/// A `Layout` for one tensor.
struct WrittenLayout {
  ArrayAttr matrix, map, names;
  /// The last axis of the matrix counts copies of the op on one device, and no devices.
  bool isInterleaved = false;
};

/// A primitive holds a layout as a dictionary, and `Cell.shard` as a tuple of the same fields.
std::optional<WrittenLayout> asLayout(Attribute literal) {
  SmallVector<Attribute, 4> fields;
  if (auto dictionary = dyn_cast<DictionaryAttr>(literal)) {
    for (StringRef key : {"device_matrix", "tensor_map", "interleaved_parallel", "alias_name"})
      fields.push_back(dictionary.get(key));
  } else if (auto tuple = dyn_cast<ArrayAttr>(literal);
             tuple && tuple.size() >= 3 && isa<BoolAttr>(tuple[2])) {
    fields.assign(tuple.begin(), tuple.end());
  }
  fields.resize(4);
  auto flag = dyn_cast_if_present<BoolAttr>(fields[2]);
  WrittenLayout layout{dyn_cast_if_present<ArrayAttr>(fields[0]),
                       dyn_cast_if_present<ArrayAttr>(fields[1]),
                       dyn_cast_if_present<ArrayAttr>(fields[3]), flag && flag.getValue()};
  return layout.matrix && layout.map ? std::optional(layout) : std::nullopt;
}

/// Lists one entry per tensor. An input that is a tuple of tensors has a tuple of entries.
void flatten(Attribute literal, SmallVectorImpl<Attribute> &entries) {
  auto tuple = dyn_cast<ArrayAttr>(literal);
  if (!tuple || asLayout(literal) || getIntegers(tuple))
    return entries.push_back(literal);
  for (Attribute element : tuple)
    flatten(element, entries);
}

llvm::Expected<Mesh> getMatrix(const WrittenLayout &layout) {
  std::optional<Strategy::Counts> sizes = getIntegers(layout.matrix);
  if (!sizes || sizes->empty())
    return llvm::createStringError("a device_matrix must be a tuple of sizes");
  if (layout.isInterleaved)
    sizes->back() = 1;
  SmallVector<Mesh::Axis> axes;
  for (auto [index, size] : llvm::enumerate(*sizes)) {
    auto name = layout.names && index < layout.names.size()
                    ? dyn_cast<StringAttr>(layout.names[index])
                    : nullptr;
    axes.push_back({name ? name.str() : "axis" + std::to_string(index), size});
  }
  return Mesh::create(axes);
}

/// Spells an axis of `own` as axes and parts of axes of `matrix`, which has the same devices.
llvm::Error appendAxis(const Mesh &own, unsigned index, const Mesh &matrix, DimSpec &dim) {
  if (own == matrix) {
    dim.cuts.push_back({own.getAxes()[index].name});
    return llvm::Error::success();
  }
  Cut wanted = own.getCut(index);
  int64_t covered = 1;
  for (Cut axis : matrix.getCuts()) {
    int64_t low = std::max(wanted.stride, axis.stride);
    int64_t high = std::min(wanted.stride * wanted.size, axis.stride * axis.size);
    if (low >= high || high % low || low % axis.stride || axis.stride * axis.size % high)
      continue;
    dim.cuts.push_back(getSpec(Cut{high / low, static_cast<int32_t>(low), axis.meshAxis}, matrix));
    covered *= high / low;
  }
  if (covered != wanted.size || own.getNumDevices() != matrix.getNumDevices())
    return llvm::createStringError("the device matrices " + matrix.str() + " and " + own.str() +
                                   " of one op do not divide the same devices alike");
  return llvm::Error::success();
}

/// A tensor map counts axes from the right, and -1 leaves a dimension whole.
llvm::Expected<LayoutSpec> convertLayout(const WrittenLayout &layout, const Mesh &matrix) {
  llvm::Expected<Mesh> own = getMatrix(layout);
  if (!own)
    return own.takeError();
  auto count = static_cast<int64_t>(own->getAxes().size());
  LayoutSpec spec;
  for (Attribute entry : layout.map) {
    std::optional<Strategy::Counts> axes = getIntegers(entry);
    if (!axes || llvm::any_of(*axes, [&](int64_t axis) { return axis < -1 || axis >= count; }))
      return llvm::createStringError("a tensor_map must hold axes from -1 to " + Twine(count - 1));
    DimSpec &dim = spec.dims.emplace_back();
    for (int64_t axis : *axes)
      if (axis > 0 || (axis == 0 && !layout.isInterleaved))
        if (llvm::Error error = appendAxis(*own, count - 1 - axis, matrix, dim))
          return error;
  }
  return spec;
}

llvm::Expected<Attribute> convertLayouts(ArrayRef<Attribute> entries, const WrittenLayout &first) {
  llvm::Expected<Mesh> matrix = getMatrix(first);
  if (!matrix)
    return matrix.takeError();
  InputLayouts inputs;
  for (Attribute entry : entries) {
    std::optional<LayoutSpec> &spec = inputs.layouts.emplace_back();
    if (std::optional<WrittenLayout> layout = asLayout(entry))
      if (llvm::Error error = convertLayout(*layout, *matrix).moveInto(spec))
        return error;
  }
  return MatrixStrategyAttr::get(first.matrix.getContext(), *matrix, inputs);
}

bool isScalar(const Strategy::Counts &counts) { return counts.empty(); }
bool isScalar(const LayoutSpec &spec) { return spec.dims.empty(); }

/// A strategy of either kind, after `edit` has changed its list of entries.
template <typename Edit>
Attribute editEntries(Attribute strategy, Edit edit) {
  if (auto counted = dyn_cast<StrategyAttr>(strategy)) {
    Strategy value = counted.getValue();
    edit(value.inputs);
    return StrategyAttr::get(strategy.getContext(), value);
  }
  auto named = cast<MatrixStrategyAttr>(strategy);
  InputLayouts inputs = named.getInputs();
  edit(inputs.layouts);
  return MatrixStrategyAttr::get(strategy.getContext(), named.getMatrix(), inputs);
}

} // namespace

llvm::Expected<Attribute> convertStrategy(Attribute literal) {
  auto tuple = dyn_cast_if_present<ArrayAttr>(literal);
  if (!tuple && (!literal || isa<TypeAttr>(literal)))
    return Attribute();
  if (!tuple)
    return llvm::createStringError("a strategy must be a tuple");
  SmallVector<Attribute> entries;
  for (Attribute element : tuple)
    flatten(element, entries);
  for (Attribute entry : entries)
    if (std::optional<WrittenLayout> layout = asLayout(entry))
      return convertLayouts(entries, *layout);

  Strategy strategy;
  for (Attribute entry : entries) {
    if (isa<ArrayAttr>(entry))
      strategy.inputs.emplace_back(getIntegers(entry));
    else if (isa<TypeAttr>(entry))
      strategy.inputs.emplace_back();
    else
      return llvm::createStringError("a strategy must hold tuples of integers that fit in 64 bits");
  }
  return StrategyAttr::get(literal.getContext(), strategy);
}

bool namesNoAxis(Attribute literal) {
  SmallVector<Attribute> entries;
  flatten(literal, entries);
  std::optional<WrittenLayout> layout = entries.empty() ? std::nullopt : asLayout(entries.front());
  return layout && llvm::any_of(layout->map, [](Attribute entry) {
           std::optional<Strategy::Counts> axes = getIntegers(entry);
           return axes && axes->size() > 1 && axes->front() == -1;
         });
}

Attribute keepTensorEntries(Attribute strategy, ArrayRef<Attribute> arguments) {
  SmallVector<bool> isTensor;
  for (Attribute argument : arguments)
    isTensor.append(std::max(countTensors(argument), 1U), countTensors(argument) > 0);
  return editEntries(strategy, [&](auto &entries) {
    auto surplus = static_cast<int64_t>(entries.size()) - llvm::count(isTensor, true);
    bool isPositional = entries.size() == isTensor.size();
    auto entry = entries.begin();
    for (bool takesTensor : isTensor) {
      if (entry == entries.end())
        break;
      if (takesTensor) {
        ++entry;
      } else if (surplus > 0 && (isPositional || !*entry || isScalar(**entry))) {
        entry = entries.erase(entry);
        --surplus;
      }
    }
  });
}

Attribute appendFreeEntries(Attribute strategy, unsigned count) {
  return editEntries(strategy, [&](auto &entries) { entries.resize(entries.size() + count); });
}

} // namespace shardopt::ms
