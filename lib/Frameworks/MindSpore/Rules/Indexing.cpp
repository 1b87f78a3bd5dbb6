// MindSpore's primitives that read or write at positions given by a tensor.

#include "Frameworks/MindSpore/Rules/Builder.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace shardopt::ms {

static constexpr StringLiteral kIndices = "every device needs all the indices";
static constexpr StringLiteral kIndexed = "it is indexed";

/// The factors of a lookup along one axis of a table.
struct Lookup {
  SmallVector<FactorId> indices, table;
};

/// The result is `table[:axis] + indices[batchDims:] + table[axis + 1:]`.
static Lookup linkLookup(PrimitiveBuilder &b, TensorIndex table, TensorIndex indices, int64_t axis,
                         int64_t batchDims) {
  Lookup factors;
  TensorIndex result = b.result();
  b.require(table != kAbsent && indices != kAbsent && batchDims >= 0 && batchDims <= axis);
  if (!b.fits)
    return factors;
  for (int64_t dim = 0; dim < b.rank(indices); ++dim)
    factors.indices.push_back(dim < batchDims
                                  ? b.link({{indices, dim}, {table, dim}, {result, dim}})
                                  : b.link({{indices, dim}, {result, axis + dim - batchDims}}));
  for (int64_t dim = batchDims; dim < b.rank(table); ++dim) {
    if (dim != axis)
      factors.table.push_back(
          b.link({{table, dim}, {result, dim < axis ? dim : dim - b.rank(table)}}));
    else if (batchDims > 0)
      factors.table.push_back(b.keepWhole({{table, dim}}, "it is indexed, with batch_dims"));
    else
      factors.table.push_back(b.reduce({{table, dim}}));
  }
  b.cutByDefault({indices, 0});
  return factors;
}

/// MindSpore supports only a few ways to split the dimension that is looked up.
static std::string checkSplitTable(const Lookup &factors, int64_t axis, int64_t rows,
                                   ArrayRef<int64_t> counts, int64_t devices) {
  auto select = [&](ArrayRef<FactorId> ids) {
    return llvm::map_to_vector(ids, [&](FactorId id) { return counts[id]; });
  };
  Numbers table = select(factors.table), indices = select(factors.indices);
  if (table[axis] == 1)
    return "";
  std::string splits =
      llvm::formatv("splits dimension {0} of its table, which it looks up, ", axis);
  if (axis == 0 && table.size() == 2 && indices.size() == 2 && table[1] == 1 && indices[1] == 1 &&
      table[0] * indices[0] == devices)
    return "";
  if (table.size() > 2 || indices.empty())
    return splits + "and MindSpore can do so only for a table of at most 2 dimensions and indices "
                    "of at least 1";
  if (llvm::product_of(indices) != 1)
    return splits +
           "and its indices too; MindSpore can do so only as ((a, 1), (b, 1)) on axis 0, "
           "with a * b equal to the " +
           std::to_string(devices) + " devices of a stage";
  if (axis == 1 && rows > 0 && rows % (table[0] * table[1]) != 0)
    return splits +
           llvm::formatv("so its {0} rows must be divisible by {1}", rows, table[0] * table[1])
               .str();
  if (llvm::product_of(table) != devices && table.size() == 2 && table[1] != 1)
    return splits + llvm::formatv("and then MindSpore needs the table's counts to multiply to "
                                  "all {0} devices of a stage",
                                  devices)
                        .str();
  return "";
}

static bool hasWideIndices(const PrimitiveBuilder &b, TensorIndex indices) {
  return b.fits && getElementTypeOrSelf(b.op->getOperand(indices)).isInteger(64);
}

static void describeGather(PrimitiveBuilder &b, TensorIndex indices, int64_t axis,
                           int64_t batchDims) {
  Lookup factors = linkLookup(b, 0, indices, axis, batchDims);
  b.isLookup = true;
  b.scatteredDim = 0;
  if (b.fits && batchDims == 0 && b.rank(0) > 0)
    b.limits.emplace_back([=, rows = b.size({0, 0})](ArrayRef<int64_t> counts, int64_t devices) {
      return checkSplitTable(factors, axis, rows, counts, devices);
    });
  if (hasWideIndices(b, indices) && batchDims == 0 && b.rank(0) > 0)
    b.needsNarrowIndices = factors.table[axis];
}

static void describeEmbedding(PrimitiveBuilder &b) {
  linkLookup(b, b.input(1), b.input(0), 0, 0);
  b.batchSize = 0;
  b.splitsOnlyByDefault = true;
  if (hasWideIndices(b, b.input(0)) && !b.rule.batchFactors.empty())
    b.needsNarrowIndices = b.rule.batchFactors.front();
}

/// `GatherD(x, dim, index)`
static void describeGatherElements(PrimitiveBuilder &b) {
  int64_t axis = b.getAxis(1, 0, b.rank(0));
  TensorIndex index = b.input(2);
  for (int64_t dim = 0; dim < b.rank(0); ++dim)
    if (dim == axis)
      b.reduce({{0, dim}});
    else
      b.link({{0, dim}, {index, dim}, {b.result(), dim}});
  b.keepWhole({{index, axis}, {b.result(), axis}}, kIndices);
  if (axis != 0)
    b.cutByDefault({0, 0});
}

static void describeGatherNd(PrimitiveBuilder &b) {
  for (int64_t dim = 0; dim + 1 < b.rank(1); ++dim)
    b.link({{1, dim}, {b.result(), dim}});
  for (int64_t dim = 0; dim < b.rank(0); ++dim)
    b.keepWhole({{0, dim}}, "MindSpore splits only its indices");
  b.cutByDefault({1, 0});
}

/// The first tuple of the strategy describes the result.
static void describeOneHot(PrimitiveBuilder &b) {
  TensorIndex result = b.result();
  int64_t axis = b.getAxis(4, -1, b.rank(result));
  for (int64_t dim = 0; dim < b.rank(result); ++dim)
    b.linkOrKeep({{result, dim}, {dim == axis ? kAbsent : 0, dim - (dim > axis)}},
                 b.rank(0) > 1 && dim > 0,
                 "MindSpore splits only the batch of indices with several dimensions");
  b.rule.strategyTensors[0] = result;
  b.cutByDefault({0, 0});
  if (b.rank(0) > 1 && axis != b.rank(0))
    b.refuse("has indices with several dimensions, and then MindSpore needs its axis to be -1");
}

enum class Indexed : uint8_t { Whole, Splittable };
enum class Depth : uint8_t { One, LastOfIndices };

/// `(x, indices, updates)`, where the indices address the first dimensions of `x`.
static PrimitiveTable::Describe scatter(Depth depthOf, Indexed indexed) {
  return [=](PrimitiveBuilder &b) {
    b.require(b.numInputs() == 3);
    int64_t depth = depthOf == Depth::One ? 1 : b.size({1, -1});
    for (int64_t dim = 0; dim < b.rank(0); ++dim) {
      Dims dims = {{0, dim}, {b.result(), dim}};
      if (dim >= depth)
        dims.push_back({2, dim - b.rank(0)});
      b.linkOrKeep(dims, dim < depth && indexed == Indexed::Whole, kIndexed);
    }
    for (int64_t dim = 0; dim < b.rank(1) - (depthOf == Depth::LastOfIndices); ++dim)
      b.keepWhole({{1, dim}, {2, dim}}, kIndices);
  };
}

/// `(x, dim, index, source)`, which all have one rank.
static PrimitiveTable::Describe scatterElements(int axisPosition) {
  return
      [=](PrimitiveBuilder &b) { b.alignAll({b.getAxis(axisPosition, 0, b.rank(0))}, kIndexed); };
}

/// `IndexAddExt(x, dim, index, source)`
static void describeIndexAdd(PrimitiveBuilder &b) {
  int64_t axis = b.getAxis(1, 0, b.rank(0));
  for (int64_t dim = 0; dim < b.rank(0); ++dim)
    b.linkOrKeep({{0, dim}, {b.input(3), dim}, {b.result(), dim}}, dim == axis, kIndexed);
  b.noDefault = "it would split the first input alone";
}

static PrimitiveTable::Describe segments(Combiner combiner) {
  return [=](PrimitiveBuilder &b) {
    for (int64_t dim = 0; dim < b.rank(0); ++dim)
      if (dim < b.rank(1))
        b.reduce({{0, dim}, {1, dim}}, combiner);
      else
        b.link({{0, dim}, {b.result(), dim - b.rank(0)}});
    b.cutByDefault({0, 0});
  };
}

void addIndexingPrimitives(PrimitiveTable &table) {
  table.add("Gather SparseGatherV2", [](PrimitiveBuilder &b) {
    describeGather(b, b.input(1), b.getAxis(2, 0, b.rank(0)), b.getInt("batch_dims", 3, 0));
  });
  table.add("IndexSelect", [](PrimitiveBuilder &b) {
    describeGather(b, b.input(2), b.getAxis(1, 0, b.rank(0)), 0);
  });
  table.add("EmbeddingLookup", [](PrimitiveBuilder &b) { describeGather(b, b.input(1), 0, 0); });
  table.add("Embedding", describeEmbedding);
  table.add("GatherD", describeGatherElements);
  table.add("GatherNd", describeGatherNd);
  table.add("OneHot OneHotExt", describeOneHot);
  table.add("Index", [](PrimitiveBuilder &b) {
    // MindSpore splits only `x[rows, columns]` of a matrix.
    for (int64_t dim = 0; dim < b.rank(0); ++dim)
      b.reduce({{0, dim}});
    b.noDefault = "one of its inputs is a tuple";
    b.layouts = Layouts::Unreliable;
    if (b.rank(0) != 2 || b.numInputs() != 3)
      b.refuse("can be split by MindSpore only as a matrix with two index tensors; use Gather");
  });

  table.add("ScatterUpdate", scatter(Depth::One, Indexed::Whole));
  table.add("ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMax ScatterMin",
            scatter(Depth::One, Indexed::Splittable));
  table.add("ScatterNdUpdate TensorScatterUpdate", scatter(Depth::LastOfIndices, Indexed::Whole));
  table.add("ScatterNdAdd ScatterNdSub TensorScatterAdd TensorScatterSub TensorScatterMul "
            "TensorScatterDiv TensorScatterMax TensorScatterMin",
            scatter(Depth::LastOfIndices, Indexed::Splittable));
  table.addBatchOnly("Scatter ScatterValue InplaceScatterSrc InplaceScatterValue InplaceScatterAdd "
                     "ScatterAddExt InplaceScatterSrcReduce InplaceScatterValueReduce",
                     scatterElements(1));
  table.addBatchOnly("TensorScatterElements", scatterElements(3));
  table.addBatchOnly("ScatterNd", [](PrimitiveBuilder &b) { b.reduce({{0, 0}, {1, 0}}); });
  table.add("TopKRouter", describeBatch);
  table.add("IndexAddExt", describeIndexAdd);
  table.add("UnsortedSegmentSum", segments(Combiner::Sum));
  table.add("UnsortedSegmentProd", segments(Combiner::Product));
  table.add("UnsortedSegmentMax", segments(Combiner::Max));
  table.add("UnsortedSegmentMin", segments(Combiner::Min));
  table.setLayouts(Layouts::Refused,
                   "Embedding Gather GatherD GatherNd IndexSelect OneHot OneHotExt ScatterAdd "
                   "ScatterUpdate ScatterNdUpdate TensorScatterAdd TensorScatterUpdate "
                   "UnsortedSegmentMax UnsortedSegmentSum");
  table.addBatchOnly(
      "MoeTokenPermute MoeTokenUnpermute InnerMoeTokenUnpermute InplaceIndexPut "
      "IndexFillScalar IndexFillTensor MaskedScatter Take GatherNdExt InnerIndex "
      "InnerInplaceIndexPut InplaceIndexAddExt InplaceIndexCopy InplaceIndexFillScalar "
      "InplaceIndexFillTensor InplaceMaskedScatter InplacePut TensorCopySlices",
      describeBatch);
}

} // namespace shardopt::ms
