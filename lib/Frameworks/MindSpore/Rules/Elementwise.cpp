// MindSpore's elementwise primitives, optimizers, reductions, and scans along an axis.

#include "Frameworks/MindSpore/Rules/Builder.h"

#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

using namespace mlir;

namespace shardopt::ms {

void describeElementwise(PrimitiveBuilder &b) {
  b.rule = FactorRule::elementwise(b.op);
  if (!b.rule.factors.empty() && b.numInputs() > 0)
    b.rule.batchFactors = {0};
}

void describeBatch(PrimitiveBuilder &b) {
  if (b.rank(0) == 0 || b.rank(b.result()) == 0)
    return;
  Dims dims = {{0, 0}};
  for (TensorIndex tensor = b.result(); tensor < b.numTensors(); ++tensor)
    if (b.rank(tensor) > 0 && b.size({tensor, 0}) == b.size({0, 0}))
      dims.push_back({tensor, 0});
  if (dims.size() > 1)
    b.rule.batchFactors = {b.link(dims)};
}

/// Its results come from no tensor, so each device makes the part that it needs.
static void describeSource(PrimitiveBuilder &b) {
  for (int64_t dim = 0; dim < b.rank(b.result()); ++dim)
    b.link({{b.result(), dim}});
}

/// The first input, and the first result, pass the dimensions that are not in `axes`. No axes
/// means all of them.
static void reduceAxes(PrimitiveBuilder &b, Numbers axes, std::optional<Combiner> combiner) {
  bool keepsDims = b.rank(b.result()) == b.rank(0);
  for (int64_t dim = 0, kept = 0; dim < b.rank(0); ++dim) {
    bool isReduced = axes.empty() || llvm::is_contained(axes, dim);
    Dims dims = {{0, dim}};
    for (TensorIndex result = b.result(); result < b.numTensors() && !isReduced; ++result)
      dims.push_back({result, keepsDims ? dim : kept});
    kept += !isReduced;
    if (!isReduced || !combiner)
      b.linkOrKeep(dims, isReduced, "it reduces over it");
    else if (FactorId factor = b.reduce(dims, *combiner); b.rule.results.size() == 2)
      b.searched = factor;
  }
  b.cutByDefault({0, 0});
}

static PrimitiveTable::Describe reduction(std::optional<Combiner> combiner, int axisPosition = 1) {
  return [=](PrimitiveBuilder &b) {
    Numbers axes = b.getAxes(axisPosition, b.rank(0));
    if (axes.empty() && b.rank(0) > 0 && b.op->getResultTypes()[0] == b.op->getOperandTypes()[0])
      return describeElementwise(b); // ReduceSum's skip_mode
    reduceAxes(b, axes, combiner);
    if (axes.empty())
      b.layouts = std::max(b.layouts, Layouts::Unreliable);
  };
}

/// Each line along the axis is computed from that line alone. For most such primitives, the default
/// strategy cuts the batch even if that is the axis.
static PrimitiveTable::Describe
alongAxis(int position, int64_t otherwise, StringRef reason,
          void (PrimitiveBuilder::*cut)(Dim) = &PrimitiveBuilder::cutByDefault) {
  return [=](PrimitiveBuilder &b) {
    Numbers axes = b.getAxes(position, b.rank(0));
    if (axes.empty())
      axes = {b.getAxis(position, otherwise, b.rank(0))};
    b.alignAll(axes, reason);
    (b.*cut)({0, 0});
  };
}

static void addPointwise(PrimitiveTable &table) {
  table.add("ACos Abs Acosh Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 "
            "BesselJ1 Ceil ClampScalar Cos Cosh Elu EluExt Erf Erfc Erfinv Exp Expm1 FastGeLU "
            "Floor GeLU HShrink HSigmoid Identity Inv Invert IsFinite LeakyReLUExt Lgamma Log "
            "Log1p LogicalNot Mish Muls NanToNum Neg OnesLike PopulationCount ReLU ReLU6 "
            "Reciprocal Rint Round Rsqrt SeLU SiLU Sigmoid Sign Sin Sinh SoftShrink Softplus "
            "SoftplusExt Softsign Sqrt Square Tan Tanh Tril Triu Trunc ZerosLike Dropout "
            "DropoutExt FmodScalar RemainderScalarTensor RemainderTensorScalar Reshard "
            "AShardIdentity FakeQuantPerLayer "
            "Add AddExt AddN AddcmulExt ApproximateEqual Assign AssignAdd AssignSub Atan2 Betainc "
            "BitwiseAnd BitwiseOr BitwiseXor Div DivMod DivNoNan Equal FloorDiv FloorMod "
            "FmodTensor Gcd Greater GreaterEqual Hypot Igamma Igammac InplaceAddExt "
            "InplaceAddsExt InplaceCopy InplaceDiv InplaceDivs InplaceFloorDivide "
            "InplaceFloorDivides InplaceMul InplaceMuls InplaceSubExt InplaceSubScalar IsClose "
            "LeftShift Lerp Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan "
            "NextAfter NotEqual Polar Pow RealDiv RemainderTensorTensor RightShift "
            "SigmoidCrossEntropyWithLogits SquaredDifference Sub SubExt TruncateDiv TruncateMod "
            "Xdivy Xlogy Zeta",
            describeElementwise);
  table.add("MaskedFill", [](PrimitiveBuilder &b) {
    describeElementwise(b);
    // The tuple for the scalar value may be left out.
    auto strategy = b.op->getAttrOfType<StrategyAttr>(names::kStrategy);
    if (strategy && strategy.getValue().inputs.size() == 2 && b.numInputs() == 3)
      b.rule.strategyTensors.pop_back();
    b.layouts = b.numInputs() == 3 ? Layouts::Refused : Layouts::Taken;
  });
  table.add("Select", [](PrimitiveBuilder &b) {
    describeElementwise(b);
    constexpr StringLiteral kWhy =
        "broadcasts an input, but MindSpore needs one tuple for all three";
    if (!llvm::all_equal(llvm::map_range(b.rule.operands, [](auto &t) { return t.shape.size(); })))
      return b.refuse(kWhy);
    SmallVector<FactorId> broadcast;
    for (const TensorRule &operand : b.rule.operands)
      for (auto [own, full] : llvm::zip(operand.dims, b.rule.results[0].dims))
        if (own.factors.empty())
          llvm::append_range(broadcast, full.factors);
    // The default then leaves the batch whole.
    llvm::erase_if(b.rule.batchFactors,
                   [&](FactorId id) { return llvm::is_contained(broadcast, id); });
    b.limits.emplace_back([=](ArrayRef<int64_t> counts, int64_t) {
      return llvm::any_of(broadcast, [&](FactorId id) { return counts[id] > 1; }) ? kWhy.str() : "";
    });
  });
  table.addBatchOnly(
      "AcosExt AcoshExt AddScalar Addcdiv AddcdivExt Addcmul AsinExt AsinhExt AtanExt Atan2Ext "
      "BitwiseAndScalar BitwiseAndTensor BitwiseNot BitwiseOrScalar BitwiseOrTensor "
      "BitwiseXorScalar BitwiseXorTensor CeLU Clone DivMods Divs Dropout2D Dropout2dExt Dropout3D "
      "Exp2 FillScalar FloorDivScalar Frac FullLike GeluExt GreaterEqualScalar HSwish Hardtanh "
      "InplaceClampScalar InplaceFillScalar InplaceMaskedFillScalar InplaceReLU InplaceSiLU "
      "InplaceZero IsInf IsNan IsNegInf LerpScalar Log10 Log2 LogAddExp LogSigmoid LogicalXor "
      "Logit MaskedFillScalar MishExt OnesLikeExt PowScalarTensor PowTensorScalar RandLikeExt "
      "RandnLike SeLUExt Sinc SubScalar Threshold TrilExt XLogYScalarOther XLogYScalarSelf "
      "ZerosLikeExt BernoulliExt Angle Complex ClampTensor Conj Real Copy Detach EmptyLike "
      "EqScalar LessScalar "
      "InplaceClampTensor InplaceElu InplaceExp InplaceFillTensor InplaceFloor InplaceHardtanh "
      "InplaceLog InplaceMaskedFillTensor InplaceNormal InplaceSigmoid InplaceTanh "
      "InplaceThreshold InplaceUniform LogAddExp2 RandIntLike SelectV2 ToDtype UniformExt",
      describeElementwise);
  table.add("Cast StopGradient Contiguous TensorMove InsertGradientOf HookBackward "
            "CellBackwardHook mutable MoveTo Switch EnvironGet",
            describeElementwise, Handling::Follows);

  // These run on each device's slice of a parameter and of its state.
  table.add("Adam ApplyAdamW AdamWeightDecay AdamW AdamNoUpdateParam ApplyAdaMax ApplyAdadelta "
            "ApplyAdagrad "
            "ApplyAdagradV2 ApplyAdamWithAmsgrad ApplyAdamWithAmsgradV2 ApplyCenteredRMSProp "
            "ApplyFtrl ApplyGradientDescent ApplyMomentum ApplyProximalAdagrad ApplyRMSProp "
            "FusedAdaFactor FusedCastAdamWeightDecay Lamb LARSUpdate SGD",
            describeElementwise, Handling::Follows);
  table.add((kConstant + " " + kBackward + " " + kLoopBack).str() +
                " Arange Empty Eye Fill FillTensor FillV2 LinSpace LinSpaceExt Ones Range "
                "RandExt Randn RandInt ScalarToTensor StandardNormal TupleToTensor UniformInt "
                "UniformReal Zeros DropoutGenMask DropoutGenMaskExt NewEmpty NewFull NewOnes "
                "NewZeros RandpermExt",
            describeSource, Handling::Follows);
  table.add(
      "AllFinite FloatStatus NPUAllocFloatStatus NPUClearFloatStatus NPUClearFloatStatusV2 "
      "NPUGetFloatStatus NPUGetFloatStatusV2 Generator GetNext TensorShape DynamicShape",
      [](PrimitiveBuilder &) {}, Handling::Follows);
  // Collectives that the model calls itself work on whatever a device holds.
  table.add("AllReduce Broadcast", describeElementwise, Handling::Follows);
}

static void addReductions(PrimitiveTable &table) {
  table.add("ReduceSum ReduceMean SumExt MeanExt", reduction(Combiner::Sum));
  table.add("ReduceMax ArgMaxWithValue Argmax", reduction(Combiner::Max));
  table.add("ReduceMin ArgMinWithValue Argmin", reduction(Combiner::Min));
  table.add("ReduceProd", reduction(Combiner::Product));
  table.add("ReduceAll", reduction(Combiner::And));
  table.add("ReduceAny", reduction(Combiner::Or));
  table.add("Max", reduction(Combiner::Max, -1));
  table.add("L2Loss", reduction(Combiner::Sum, -1));
  table.add("MaxDim", reduction(std::nullopt));
  table.addBatchOnly("ArgMaxExt ArgMinExt MinDim ProdExt LogSumExp Var VarMean Std StdMean "
                     "CountNonZero MedianDim Nansum ReduceStd",
                     reduction(std::nullopt));
  table.addBatchOnly("LpNormV2 Norm LinalgVectorNorm", reduction(std::nullopt, 2));
  table.addBatchOnly("Min MedianExt LpNorm SquareSumAll", describeBatch);
}

static void addScans(PrimitiveTable &table) {
  constexpr StringLiteral kNormalises = "it normalises over it", kSorts = "it sorts along it";
  table.add("Softmax LogSoftmax", alongAxis(1, -1, kNormalises));
  table.add("L2Normalize", alongAxis(-1, 0, kNormalises));
  table.add("Sort SortExt", alongAxis(1, -1, kSorts));
  table.add("TopK", alongAxis(-1, -1, kSorts));
  table.add("TopkExt", alongAxis(2, -1, kSorts, &PrimitiveBuilder::cutByDefaultIfFree));
  table.add("ReverseV2", alongAxis(1, 0, "it reverses it"));
  table.add("Swiglu", alongAxis(1, -1, "it multiplies one half of it by the other"));
  table.add("CumSum CumsumExt CumProd Cummax Cummin",
            alongAxis(1, 0, "it accumulates along it", &PrimitiveBuilder::cutByDefaultIfFree));
  table.addBatchOnly("LogSoftmaxExt", alongAxis(1, -1, kNormalises));
  table.addBatchOnly("SearchSorted", [](PrimitiveBuilder &b) {
    if (b.rank(0) > 1)
      b.link({{0, 0}, {1, 0}, {b.result(), 0}});
    else
      b.keepWhole({{0, 0}}, "it searches it");
  });
  table.addBatchOnly("Roll", [](PrimitiveBuilder &b) {
    Numbers axes = b.getAxes(2, b.rank(0));
    b.alignAll(axes.empty() ? llvm::to_vector(llvm::seq(b.rank(0))) : axes, "it rolls along it");
  });
  table.addBatchOnly("ArgSort", alongAxis(1, -1, kSorts));
  table.addBatchOnly("GLU CumminExt Multinomial MultinomialExt Unique2 NonZero NonZeroExt "
                     "BincountExt HistcExt MaskedSelect InnerNonZero Kthvalue "
                     "UniqueDim UniqueConsecutive",
                     describeBatch);
}

void addElementwisePrimitives(PrimitiveTable &table) {
  addPointwise(table);
  addReductions(table);
  addScans(table);
  table.markLinear(
      "Add AddExt AddN Cast Identity MeanExt Muls Neg ReduceMean ReduceSum Sub SubExt SumExt");
  table.setLayouts(Layouts::Unreliable, "MaxDim MeanExt SortExt");
  table.setLayouts(Layouts::Refused,
                   "AddN ArgMaxWithValue ArgMinWithValue Argmax Argmin Cummax Cummin Dropout "
                   "DropoutExt Lerp ReduceAll ReduceAny ReduceMax ReduceMean ReduceMin "
                   "ReduceProd ReduceSum Select Sort TopK TopkExt");
}

} // namespace shardopt::ms
