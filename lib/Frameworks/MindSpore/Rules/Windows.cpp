// MindSpore's convolutions, poolings and resizes.

#include "Frameworks/MindSpore/Rules/Builder.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace shardopt::ms {

/// An attribute with a value for each spatial dimension, perhaps after some for N and C.
static int64_t getSpatial(PrimitiveBuilder &b, StringRef name, int position, int64_t dim) {
  Numbers values = b.getInts(name, position);
  auto fromEnd = static_cast<size_t>(b.rank(0) - dim);
  if (values.empty())
    return 1;
  int64_t value = values[values.size() >= fromEnd ? values.size() - fromEnd : 0];
  b.require(value > 0 && llvm::isInt<31>(value));
  return b.fits ? value : 1;
}

/// A dimension over which a window moves. Devices exchange the overlap of neighbouring windows
/// only if `exchanges`.
static void linkWindows(PrimitiveBuilder &b, int64_t dim, int64_t window, int64_t stride,
                        bool exchanges) {
  Dims dims = {{0, dim}, {b.result(), dim}};
  int64_t input = b.size(dims[0]), output = b.size(dims[1]);
  if (b.rank(0) == 5 && dim == 4)
    b.keepWhole(dims, "MindSpore does not split the last of three spatial dimensions");
  else if (window > stride && !exchanges)
    b.keepWhole(dims, "its windows overlap, and MindSpore exchanges no borders for this op");
  else if (output == 1 || (window <= stride && input > 0 && input % stride != 0))
    b.keepWhole(dims, "a window would lie on two devices");
  else
    b.link(dims, {.size = window <= stride && input > 0 ? input / stride : 0});
}

namespace {

/// One spatial dimension of a convolution.
struct Window {
  int64_t dim, input, output, size, stride;
  int64_t padBefore = 0, padAfter = 0;
  bool isTransposed;

  /// The rows that the windows of part `index` of `parts` need from before and after that part.
  std::pair<int64_t, int64_t> getHalo(int64_t index, int64_t parts) const {
    int64_t begin = index * (output / parts), end = begin + output / parts;
    int64_t first = isTransposed ? llvm::divideCeilSigned(begin + padBefore - size + 1, stride)
                                 : begin * stride - padBefore;
    int64_t last = isTransposed ? llvm::divideCeilSigned(end + padBefore, stride)
                                : (end - 1) * stride + size - padBefore;
    return {index * (input / parts) - first, last - (index + 1) * (input / parts)};
  }

  /// Why MindSpore cannot cut it into `parts`; empty if it can.
  std::string checkSplit(int64_t parts) const {
    if (!isTransposed && size <= stride)
      return padBefore + padAfter == 0 ? "" : "pads it, though its windows do not overlap";
    // The halos grow or shrink steadily from the first border to the last.
    for (int64_t border : {int64_t{1}, parts - 1}) {
      for (int64_t rows : {getHalo(border, parts).first, getHalo(border - 1, parts).second}) {
        if (rows < 0)
          return "a device would hold rows that only its neighbour's windows read";
        if (rows > input / parts)
          return llvm::formatv("its windows need {0} rows from a neighbour that holds only {1}",
                               rows, input / parts);
      }
    }
    return "";
  }
};

/// The positions of a convolution's arguments, or -1 where they are attributes.
struct Positions {
  int stride = -1, dilation = -1, groups = -1;
};

} // namespace

static bool hasPadMode(const PrimitiveBuilder &b, StringRef name, int64_t number) {
  auto written = dyn_cast_if_present<StringAttr>(b.get("pad_mode"));
  return written ? written.getValue().equals_insensitive(name)
                 : b.getInt("pad_mode", -1, 0) == number;
}

static Window readWindow(PrimitiveBuilder &b, int64_t dim, Positions at, bool isTransposed) {
  int64_t taps = std::clamp<int64_t>(b.size({b.input(1), dim}), 1, INT32_MAX);
  Window window{.dim = dim,
                .input = b.size({0, dim}),
                .output = b.size({b.result(), dim}),
                .size = getSpatial(b, "dilation", at.dilation, dim) * (taps - 1) + 1,
                .stride = getSpatial(b, "stride", at.stride, dim),
                .isTransposed = isTransposed};
  if (Numbers pads = b.getInts("pad_list"); std::ssize(pads) >= 2 * dim - 2) {
    window.padBefore = pads[2 * dim - 4];
    window.padAfter = pads[2 * dim - 3];
  } else if (hasPadMode(b, "same", 1)) {
    window.padBefore = std::max<int64_t>(window.size - window.stride, 0) / 2;
    window.padAfter = std::max<int64_t>(window.size - window.stride, 0) - window.padBefore;
  }
  return window;
}

/// Adds the limits on the rows that neighbouring devices exchange.
static void limitHalos(PrimitiveBuilder &b, SmallVector<Window> windows) {
  auto isSmall = llvm::isUInt<31>;
  SmallVector<FactorId> factors;
  for (const Window &window : windows) {
    if (!b.fits || b.rule.operands[0].dims[window.dim].factors.empty() ||
        !llvm::all_of(
            ArrayRef{window.input, window.output, window.size, window.padBefore, window.padAfter},
            isSmall))
      return;
    factors.push_back(b.rule.operands[0].dims[window.dim].factors.front());
  }
  // Once either dimension is split, MindSpore trims the rows that no window reads off the padding.
  std::string untrimmed;
  for (Window &window : MutableArrayRef(windows).take_front(2)) {
    if (window.isTransposed || window.size <= window.stride || !hasPadMode(b, "pad", 0))
      continue;
    int64_t unread =
        (window.input + window.padBefore + window.padAfter - window.size) % window.stride;
    if (unread > window.padAfter)
      untrimmed = llvm::formatv("no window reads the end of dimension {0}", window.dim);
    window.padAfter -= unread;
  }
  for (auto [window, factor] : llvm::zip_equal(windows, factors))
    b.limits.emplace_back([=](ArrayRef<int64_t> counts, int64_t) -> std::string {
      int64_t parts = counts[factor];
      std::string why = parts == 1 ? "" : untrimmed.empty() ? window.checkSplit(parts) : untrimmed;
      if (why.empty())
        return "";
      return llvm::formatv("splits dimension {0} of its input {1} ways, which MindSpore cannot do: "
                           "{2}",
                           window.dim, parts, why);
    });
}

/// `(x, weight, bias)`. The factors are (n, input channels, spatial..., output channels).
static void describeConvolution(PrimitiveBuilder &b, Positions at) {
  TensorIndex weight = b.input(1), result = b.result();
  constexpr StringLiteral kGrouped =
      "MindSpore does not split the channels of a grouped convolution";
  bool isGrouped = b.getInt("group", at.groups, 1) != 1;
  b.rule.batchFactors = {b.link({{0, 0}, {result, 0}})};
  if (isGrouped)
    b.keepWhole({{0, 1}, {weight, 1}}, kGrouped);
  else
    b.reduce({{0, 1}, {weight, 1}});
  SmallVector<Window> windows;
  for (int64_t dim = 2; dim < b.rank(0); ++dim) {
    const Window &window = windows.emplace_back(readWindow(b, dim, at, /*isTransposed=*/false));
    linkWindows(b, dim, window.size, window.stride, !hasPadMode(b, "valid", 2));
  }
  limitHalos(b, windows);
  b.linkOrKeep({{weight, 0}, {result, 1}, {b.input(2), 0}}, isGrouped, kGrouped);
  for (int64_t dim = 2; dim < b.rank(weight); ++dim)
    b.keepWhole({{weight, dim}}, "it is the kernel's window");
}

static void describeTransposedConvolution(PrimitiveBuilder &b, Positions at) {
  b.rule.batchFactors = {b.link({{0, 0}, {b.result(), 0}})};
  b.reduce({{0, 1}, {1, 0}});
  SmallVector<Window> windows;
  for (int64_t dim = 2; dim < b.rank(0); ++dim) {
    windows.push_back(readWindow(b, dim, at, /*isTransposed=*/true));
    b.linkOrKeep({{0, dim}, {b.result(), dim}}, hasPadMode(b, "valid", 2),
                 "MindSpore does not split it with pad_mode valid");
  }
  limitHalos(b, windows);
  b.link({{1, 1}, {b.result(), 1}});
}

static void describePooling(PrimitiveBuilder &b) {
  b.rule.batchFactors = {b.link({{0, 0}, {b.result(), 0}})};
  b.link({{0, 1}, {b.result(), 1}});
  for (int64_t dim = 2; dim < b.rank(0); ++dim)
    linkWindows(b, dim, getSpatial(b, "kernel_size", 1, dim), getSpatial(b, "strides", 2, dim),
                /*exchanges=*/false);
}

void addWindowPrimitives(PrimitiveTable &table) {
  table.add("Conv2D Conv3D", [](PrimitiveBuilder &b) { describeConvolution(b, {}); });
  table.add("Convolution", [](PrimitiveBuilder &b) {
    constexpr Positions kAt = {.stride = 3, .dilation = 5, .groups = 8};
    (b.getInt("transposed", 6, 0) ? describeTransposedConvolution : describeConvolution)(b, kAt);
    // The factors of the spatial dimensions follow those of the batch and the input channels.
    b.limits = {[end = b.rank(0)](ArrayRef<int64_t> counts, int64_t) -> std::string {
      if (llvm::product_of(counts.take_front(end).drop_front(std::min<int64_t>(end, 2))) == 1)
        return "";
      return "splits a spatial dimension, which MindSpore does only for Conv2D and Conv3D";
    }};
    if (b.input(2) != kAbsent)
      b.refuse("has a bias, and MindSpore splits it only without one; add the bias separately");
  });
  table.add("Conv2DTranspose Conv2DBackpropInput",
            [](PrimitiveBuilder &b) { describeTransposedConvolution(b, {}); });
  table.add("MaxPool AvgPool MaxPool3D AvgPool3D", describePooling);
  table.add("ResizeNearestNeighbor", [](PrimitiveBuilder &b) {
    b.alignAll();
    b.cutByDefault({0, 0});
  });
  table.add("ResizeBilinear ResizeBilinearV2", [](PrimitiveBuilder &b) {
    b.alignAll({2}, "MindSpore does not split the height of a bilinear resize");
    b.cutByDefault({0, 0});
  });
  table.addBatchOnly(
      "Conv1DExt Conv1DPadding Conv2DExt Conv2DPadding Conv3DExt Conv3DPadding ConvolutionStr "
      "ConvTranspose2D Conv3DTranspose AvgPool1D AvgPool2D AvgPool3DExt MaxPoolWithIndices "
      "MaxPoolWithMask MaxPoolWithArgmax MaxPoolWithArgmaxV2 AdaptiveAvgPool1D AdaptiveAvgPool2D "
      "AdaptiveAvgPool2DExt AdaptiveAvgPool3D AdaptiveAvgPool3DExt AdaptiveMaxPool1D "
      "AdaptiveMaxPool2D UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D UpsampleLinear1D "
      "UpsampleBilinear2D UpsampleBicubic2D UpsampleTrilinear3D ResizeNearestNeighborV2 "
      "ResizeBicubic ResizeLinear1D LRN GridSampler3D MaxUnpool2DExt",
      describeBatch);
  table.setLayouts(Layouts::Refused,
                   "AvgPool Conv2D Conv2DTranspose Conv3D Convolution MaxPool MaxPool3D "
                   "ResizeBilinearV2 ResizeNearestNeighbor");
}

} // namespace shardopt::ms
