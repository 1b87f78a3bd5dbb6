// MindSpore's layers: matrix products, attention, norms and losses.

#include "Frameworks/MindSpore/Rules/Builder.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace shardopt::ms {

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

struct Product {
  TensorIndex left = 0, right = 1;
  bool transposeLeft = false, transposeRight = false;
  /// Added to the product, with broadcasting.
  TensorIndex bias = kAbsent;
};

/// The factors are (batch..., m, k, n). A vector on either side has only k.
static void linkProduct(PrimitiveBuilder &b, Product p) {
  TensorIndex result = b.result();
  bool hasRows = b.rank(p.left) > 1, hasColumns = b.rank(p.right) > 1;
  auto withBias = [&](Dims dims, int64_t dim) {
    dims.push_back({result, dim});
    if (b.rank(p.bias) >= -dim)
      dims.push_back({p.bias, dim});
    return dims;
  };
  int64_t matrixDims = hasRows + hasColumns;
  for (int64_t back = b.rank(result) - matrixDims; back > 0; --back) {
    Dims dims;
    for (TensorIndex side : {p.left, p.right})
      if (b.rank(side) >= back + 2)
        dims.push_back({side, -back - 2});
    b.link(withBias(dims, -back - matrixDims));
  }
  if (hasRows)
    b.link(withBias({{p.left, p.transposeLeft ? -1 : -2}}, -matrixDims));
  b.reduce({{p.left, hasRows && p.transposeLeft ? -2 : -1},
            {p.right, hasColumns && !p.transposeRight ? -2 : -1}});
  if (hasColumns)
    b.link(withBias({{p.right, p.transposeRight ? -2 : -1}}, -1));
  if (b.rank(result) > 0 && hasRows)
    b.cutByDefault({result, 0});
}

static void describeMatMul(PrimitiveBuilder &b) {
  linkProduct(b, {.transposeLeft = b.getInt("transpose_a", 2, 0) != 0,
                  .transposeRight = b.getInt("transpose_b", 3, 0) != 0});
  b.scatteredDim = std::max<int64_t>(b.rank(b.result()) - 2, 0);
  b.resultLayout = Primitive::ResultLayout::Own;
  // The result's Layout gets its batch dimensions from the left input alone.
  b.layouts = b.rank(0) < b.rank(1) ? Layouts::Refused : Layouts::Taken;
}

/// `(x, weights, bias, ..., group_list)`: rows of `x` meet the matrix of their group's expert.
static void describeGroupedMatMul(PrimitiveBuilder &b) {
  TensorIndex x = b.input(0), weights = b.input(1), groups = b.numInputs() - 1;
  b.require(b.rule.results.size() == 1 && b.rank(x) == 2 && b.rank(weights) >= 2);
  bool transposed = b.size({weights, -2}) != b.size({x, 1});
  b.link({{x, 0}, {b.result(), 0}});
  b.reduce({{x, 1}, {weights, transposed ? -1 : -2}});
  b.link({{weights, transposed ? -2 : -1}, {b.input(2), -1}, {b.result(), 1}});
  if (b.rank(weights) == 3) {
    FactorId expert = b.reduce({{weights, 0}, {b.rank(groups) == 1 ? groups : kAbsent, 0}});
    b.rule.factors[expert].isChoice = true;
  }
  b.noDefault = "one of its inputs is a tuple";
  b.layouts = Layouts::Unreliable;
}

static void addProducts(PrimitiveTable &table) {
  table.add("MatMul BatchMatMul MatMulExt BatchMatMulExt", describeMatMul);
  table.addBatchOnly("Mm Mv Dot", describeMatMul);
  table.addBatchOnly("Dense", [](PrimitiveBuilder &b) {
    linkProduct(b, {.transposeRight = true, .bias = b.input(2)});
  });
  table.addBatchOnly("Addmm Baddbmm", [](PrimitiveBuilder &b) {
    linkProduct(b, {.left = b.input(1), .right = b.input(2), .bias = 0});
  });
  table.add("Outer", [](PrimitiveBuilder &b) {
    b.rule.batchFactors = {b.link({{0, 0}, {b.result(), 0}})};
    b.link({{b.input(1), 0}, {b.result(), 1}});
  });
  table.add("GroupedMatmul", describeGroupedMatMul);
  table.addBatchOnly("GroupedMatmulV2 GroupedMatmulV4", describeGroupedMatMul);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// The letters of `input_layout`: Batch, Sequence, Tokens of all sequences, Number of heads,
/// Depth of a head, and Hidden, which is N and D together.
static StringRef getAttentionLayout(const PrimitiveBuilder &b) {
  constexpr int kPosition = 16;
  if (auto name = dyn_cast_if_present<StringAttr>(b.get("input_layout", kPosition)))
    return name.getValue();
  static constexpr StringLiteral layouts[] = {"BSH", "BNSD", "SBH", "BSND", "TND", "TH"};
  auto number = static_cast<uint64_t>(b.getInt("input_layout", kPosition, 0));
  return number < std::size(layouts) ? StringRef(layouts[number]) : "";
}

/// `(query, key, value, real_shift, drop_mask, padding_mask, attn_mask, prefix, query_lengths,
/// key_lengths, head_num, ...) -> (softmax_max, softmax_sum, softmax_out, attention)`
static void describeFlashAttention(PrimitiveBuilder &b) {
  StringRef layout = getAttentionLayout(b);
  TensorIndex query = b.input(0), key = b.input(1), value = b.input(2), mask = b.input(6);
  TensorIndex attention = b.numTensors() - 1;
  int64_t heads = b.getInt("head_num", 10, 0);
  // Each query meets every key, and then every value.
  if (size_t dim = layout.find('S'); dim != StringRef::npos)
    b.rule.flopsPerElement = 4 * std::max<int64_t>(b.size({key, static_cast<int64_t>(dim)}), 0);
  b.require(b.rank(query) == static_cast<int64_t>(layout.size()) && heads > 0);
  if (!b.fits)
    return;
  // Tensors shaped like the scores, (B, N, S, S'). From sparse mode 2 on the mask is a fixed tile.
  SmallVector<TensorIndex> scores;
  int64_t sparseMode = b.getInt("sparse_mode", 17, 0);
  for (TensorIndex tensor : {b.input(3), b.input(4), b.result(0), b.result(1)})
    if (b.rank(tensor) == 4 && tensor != attention)
      scores.push_back(tensor);
  if (mask != kAbsent && (sparseMode < 2 || sparseMode == 5))
    scores.push_back(mask);
  auto collect = [&](int64_t dim, int64_t scoreDim, bool withKeys) {
    Dims dims = {{query, dim}, {attention, dim}};
    if (withKeys)
      dims.append({{key, dim}, {value, dim}});
    for (TensorIndex tensor : scores)
      if (b.rank(tensor) >= -scoreDim)
        dims.push_back({tensor, scoreDim});
    return dims;
  };
  bool isRing = b.getInt("enable_ring_attention", -1, 0) || b.getInt("enable_flash_sp", -1, 0);

  for (auto [index, letter] : llvm::enumerate(layout)) {
    auto dim = static_cast<int64_t>(index);
    if (letter == 'B' || letter == 'T') {
      Dims dims = collect(dim, -4, true);
      for (unsigned position : {7, 8, 9})
        dims.push_back({b.input(position), 0});
      b.link(dims);
    } else if (letter == 'S') {
      b.link(collect(dim, -2, isRing));
      if (!isRing)
        b.keepWhole({{key, dim}, {value, dim}}, "every query attends to all keys");
    } else if (letter == 'D') {
      b.keepWhole({{query, dim}, {key, dim}, {value, dim}, {attention, dim}},
                  "it is the inside of a head");
    } else {
      int64_t depth = std::max<int64_t>(b.size({query, dim}) / heads, 1);
      int64_t keyHeads = std::max<int64_t>(b.size({key, dim}) / depth, 1);
      b.link(collect(dim, -3, keyHeads > 1),
             {.size = keyHeads > 1 ? std::gcd(heads, keyHeads) : heads});
    }
  }
  b.cutByDefault({query, 0});
  b.resultLayout = Primitive::ResultLayout::Unknown;
  if (layout.starts_with("S") || b.rank(mask) == 2)
    b.noDefault =
        "it would split the first dimension of every input, which is not always the batch";
}

/// Rotates pairs within the last dimension of `(x, cos, sin)`.
static void describeRotary(PrimitiveBuilder &b) {
  b.alignAll({b.rank(0) - 1}, "it rotates pairs within it");
}

/// `(query, key, cos, sin, positions)`, with heads in the last dimension.
static void describeRotaryOfPair(PrimitiveBuilder &b) {
  b.link({{0, 0},
          {1, 0},
          {b.rank(4) == 1 && b.rank(0) > 2 ? 4 : kAbsent, 0},
          {b.result(0), 0},
          {b.result(1), 0}});
  int64_t heads = b.rank(0) == 4 ? 1 : -1;
  b.link({{0, heads}, {1, heads}, {b.result(0), heads}, {b.result(1), heads}});
  b.noDefault = "it would split the query alone";
}

static void addAttention(PrimitiveTable &table) {
  table.add("FlashAttentionScore", describeFlashAttention);
  table.add("RotaryPositionEmbedding", describeRotary);
  table.add("ApplyRotaryPosEmb", describeRotaryOfPair);
  // A paged cache is (blocks, block size, heads, depth), and only its heads are split.
  table.add("PagedAttention", [](PrimitiveBuilder &b) {
    int64_t heads = b.rank(0) == 4 ? 2 : -1;
    b.link({{0, heads}, {b.input(1), 2}, {b.input(2), 2}, {b.result(), heads}});
  });
  table.add("ReshapeAndCache", [](PrimitiveBuilder &b) {
    b.link({{0, -1}, {b.input(1), -1}, {b.input(2), 2}, {b.input(3), 2}});
  });
}

//===----------------------------------------------------------------------===//
// Norms and losses
//===----------------------------------------------------------------------===//

/// Every tensor has the first input's shape, or is a vector with an entry per channel.
static void describePerChannel(PrimitiveBuilder &b) {
  auto format = dyn_cast_if_present<StringAttr>(b.get("data_format"));
  int64_t channel = format && format.getValue() == "NHWC" ? b.rank(0) - 1 : 1;
  for (int64_t dim = 0; dim < b.rank(0); ++dim) {
    Dims dims;
    for (TensorIndex tensor = 0; tensor < b.numTensors(); ++tensor)
      if (b.rank(tensor) == b.rank(0))
        dims.push_back({tensor, dim});
      else if (b.rank(tensor) == 1 && dim == channel)
        dims.push_back({tensor, 0});
    b.link(dims);
  }
  b.cutByDefault({0, 0});
}

static void normaliseFrom(PrimitiveBuilder &b, int64_t first) {
  b.alignAll(llvm::to_vector(llvm::seq(b.wrap(first, b.rank(0)), b.rank(0))),
             "it normalises over it");
  b.cutByDefault({0, 0});
}

/// `(logits, labels)` with classes in dimension 1. A result without the batch is summed over it.
static void describeClassLoss(PrimitiveBuilder &b) {
  Dims batch = {{0, 0}, {1, 0}};
  for (TensorIndex result = b.result(); result < b.numTensors(); ++result)
    if (b.rank(result) > 0 && b.size({result, 0}) == b.size({0, 0}))
      batch.push_back({result, 0});
  b.rule.batchFactors = {b.rank(b.result()) > 0 ? b.link(batch) : b.reduce(batch)};
  b.keepWhole({{0, 1}, {b.rank(1) > 1 ? 1 : kAbsent, 1}}, "it normalises over the classes");
}

/// A loss between tensors of one shape, which may be summed to a scalar.
static void describePointwiseLoss(PrimitiveBuilder &b) {
  describeElementwise(b);
  if (b.rank(b.result()) == 0)
    for (Factor &factor : b.rule.factors)
      factor.kind = FactorKind::Reduced;
}

static void addNormsAndLosses(PrimitiveTable &table) {
  // MindSpore sums BatchNorm's and RmsNorm's statistics over the devices that share them.
  table.add("PReLU BatchNorm", describePerChannel);
  table.add("BiasAdd", [](PrimitiveBuilder &b) {
    describePerChannel(b);
    // Under a Layout, MindSpore takes the last dimension for the channels.
    b.layouts = b.rank(0) > 2 ? Layouts::Unreliable : Layouts::Taken;
    b.resultLayout = Primitive::ResultLayout::Own;
  });
  table.add("RmsNorm", describeElementwise);
  table.add("LayerNorm LayerNormV3",
            [](PrimitiveBuilder &b) { normaliseFrom(b, b.getInt("begin_norm_axis", 3, 1)); });
  table.add("GroupNorm", [](PrimitiveBuilder &b) {
    describeBatch(b);
    for (int64_t dim = 1; dim < b.rank(0); ++dim)
      b.keepWhole({{0, dim}}, "it normalises over it");
  });
  table.addBatchOnly("LayerNormExt BatchNormExt InstanceNorm", describeBatch);
  table.addBatchOnly("AddRmsNorm AddLayerNormV2",
                     [](PrimitiveBuilder &b) { normaliseFrom(b, -1); });

  table.add("SoftmaxCrossEntropyWithLogits CrossEntropyLoss", describeClassLoss);
  table.add("SparseSoftmaxCrossEntropyWithLogits", [](PrimitiveBuilder &b) {
    describeClassLoss(b);
    b.limits.emplace_back([](ArrayRef<int64_t> counts, int64_t devices) -> std::string {
      if (counts[0] == 1 || counts[0] == devices)
        return "";
      return llvm::formatv("splits its batch {0} ways, but MindSpore splits it only over all {1} "
                           "devices of a stage, or not at all",
                           counts[0], devices);
    });
  });
  table.addBatchOnly("NLLLoss NLLLoss2d", describeClassLoss);
  table.add("KLDivLoss", describePointwiseLoss);
  table.addBatchOnly("BCEWithLogitsLoss BinaryCrossEntropy KLDiv L1LossExt MSELossExt SmoothL1Loss "
                     "SoftMarginLoss",
                     describePointwiseLoss);
}

void addNetworkPrimitives(PrimitiveTable &table) {
  addProducts(table);
  addAttention(table);
  addNormsAndLosses(table);
  table.markLinear("BiasAdd");
  table.setLayouts(Layouts::Refused,
                   "ApplyRotaryPosEmb BatchNorm CrossEntropyLoss GroupNorm KLDivLoss PReLU "
                   "RotaryPositionEmbedding SoftmaxCrossEntropyWithLogits "
                   "SparseSoftmaxCrossEntropyWithLogits");
}

} // namespace shardopt::ms
