// RUN: shard-opt %s --verify --devices=8 --target=mindspore@2.10 --ignore=assumed \
// RUN:   --verify-diagnostics=only-expected -o /dev/null
// RUN: not shard-opt %s --verify --devices=8 --target=mindspore@2.10 2>&1 \
// RUN:   | grep -c -E 'error:|warning:' | grep -x 32

// The ops without an expectation are accepted, which the count of findings shows.

!m = tensor<8x8xf32>
!image = tensor<8x8x16x16xf32>
!heads = tensor<8x16x64xf16>

func.func @lookups(%table: tensor<16x8xf32>, %ids: tensor<8x8xi32>, %on: tensor<f32>) {
  %0 = ms.Gather(%table, %ids, 0, 0) {shard.strategy = #shard.strategy<(4, 1), (2, 1)>}
      : (tensor<16x8xf32>, tensor<8x8xi32>) -> tensor<8x8x8xf32>
  // expected-error @+1 {{with a * b equal to the 8 devices of a stage [unsupported-strategy]}}
  %1 = ms.Gather(%table, %ids, 0, 0) {shard.strategy = #shard.strategy<(2, 1), (2, 1)>}
      : (tensor<16x8xf32>, tensor<8x8xi32>) -> tensor<8x8x8xf32>
  // expected-error @+1 {{splits only the batch of indices with several dimensions}}
  %2 = ms.OneHot(%ids, 16, %on, %on, -1) {shard.strategy = #shard.strategy<(2, 1, 4), (), ()>}
      : (tensor<8x8xi32>, tensor<f32>, tensor<f32>) -> tensor<8x8x16xf32>
  return
}

func.func @shapes(%x: !m) {
  %0 = ms.Tile(%x, [1, 4]) {shard.strategy = #shard.strategy<(2, 4)>} : (!m) -> tensor<8x32xf32>
  // expected-error @+1 {{3 is not divisible by 2}}
  %1 = ms.Tile(%x, [1, 3]) {shard.strategy = #shard.strategy<(2, 2)>} : (!m) -> tensor<8x24xf32>
  // expected-error @+1 {{it joins its inputs along it}}
  %2 = ms.Concat([%x, %x], -1) {shard.strategy = #shard.strategy<(1, 2), (1, 2)>}
      : (!m, !m) -> tensor<8x16xf32>
  %3 = ms.Concat([%x, %x], -1)
      {skip_redistribution = true, shard.strategy = #shard.strategy<(1, 2), (1, 2)>}
      : (!m, !m) -> tensor<8x16xf32>
  // expected-error @+1 {{it takes only a part of it}}
  %4 = ms.StridedSlice(%x, [0, 0], [8, 1], [1, 1], 0, 0, 0, 0, 2)
      {shard.strategy = #shard.strategy<(2, 2)>} : (!m) -> tensor<8xf32>
  %5 = ms.Cast(%x, 42) {shard.strategy = #shard.strategy<(3, 0, 7)>} : (!m) -> tensor<8x8xf16>
  return
}

func.func @axes(%x: !m) {
  // expected-error @+1 {{Softmax has no strategy, so MindSpore 2.10 gives it ((8, 1),)}}
  %0 = ms.Softmax(%x, [0]) : (!m) -> !m
  %1 = ms.CumSum(%x, 0, false, false) : (!m) -> !m
  // MindSpore 2.0 has attributes in place of arguments.
  // expected-error @+1 {{it normalises over it}}
  %2 = ms.LogSoftmax(%x) {axis = 0, shard.strategy = #shard.strategy<(2, 1)>} : (!m) -> !m
  // expected-error @+1 {{it sorts along it}}
  %3:2 = ms.TopkExt(%x, 2, -1, true, true) {shard.strategy = #shard.strategy<(1, 2)>}
      : (!m) -> (tensor<8x2xf32>, tensor<8x2xi64>)
  // expected-error @+1 {{has a Layout, but MindSpore takes only counts for it}}
  %4 = ms.ReduceSum(%x, [1], false)
      {shard.strategy = #shard.matrix_strategy<<dp = 8>, [dp, _]>} : (!m) -> tensor<8xf32>
  // expected-error @+1 {{leaves input 1 whole, so their shapes no longer match [default-strategy]}}
  %5 = ms.ClampTensor(%x, %x, %x) : (!m, !m, !m) -> !m
  return
}

func.func @windows(%x: !image, %w: tensor<8x8x3x3xf32>) {
  %0 = ms.Conv2D(%x, %w) {pad_mode = 1, shard.strategy = #shard.strategy<(1, 2, 2, 1), (2, 2, 1, 1)>}
      : (!image, tensor<8x8x3x3xf32>) -> !image
  // expected-error @+1 {{its windows overlap}}
  %1 = ms.Conv2D(%x, %w) {pad_mode = 2, shard.strategy = #shard.strategy<(1, 1, 2, 1), (1, 1, 1, 1)>}
      : (!image, tensor<8x8x3x3xf32>) -> tensor<8x8x14x14xf32>
  // expected-error @+1 {{4 is not divisible by 8}}
  %2 = ms.MaxPool(%x)
      {kernel_size = [1, 1, 4, 4], strides = [1, 1, 4, 4], shard.strategy = #shard.strategy<(1, 1, 8, 1)>}
      : (!image) -> tensor<8x8x4x4xf32>
  return
}

!wide = tensor<8x8x7x7xf32>
#eighths = #shard.strategy<(1, 1, 8, 1), (1, 1, 1, 1)>
#quarters = #shard.strategy<(1, 1, 4, 1), (1, 1, 1, 1)>

func.func @halos(%x: !image, %w: !wide, %point: tensor<8x8x1x1xf32>) {
  %0 = ms.Conv2D(%x, %w) {pad_mode = 1, pad_list = [3, 3, 3, 3], shard.strategy = #quarters}
      : (!image, !wide) -> !image
  // expected-error @+1 {{its windows need 3 rows from a neighbour that holds only 2}}
  %1 = ms.Conv2D(%x, %w) {pad_mode = 1, pad_list = [3, 3, 3, 3], shard.strategy = #eighths}
      : (!image, !wide) -> !image
  // expected-error @+1 {{its windows need 3 rows from a neighbour that holds only 2}}
  %2 = ms.Conv2DTranspose(%x, %w) {pad_mode = 1, pad_list = [3, 3, 3, 3], shard.strategy = #eighths}
      : (!image, !wide) -> !image
  // expected-error @+1 {{pads it, though its windows do not overlap}}
  %3 = ms.Conv2D(%x, %point) {pad_mode = 0, pad_list = [4, 4, 4, 4], shard.strategy = #quarters}
      : (!image, tensor<8x8x1x1xf32>) -> tensor<8x8x24x24xf32>
  // expected-error @+1 {{does not split it with pad_mode valid}}
  %4 = ms.Conv2DTranspose(%x, %point) {pad_mode = 2, shard.strategy = #quarters}
      : (!image, tensor<8x8x1x1xf32>) -> !image
  // expected-error @+1 {{splits a spatial dimension, which MindSpore does only for Conv2D}}
  %5 = ms.Convolution(%x, %w, none, [1, 1], [3, 3], [1, 1], false, [0, 0], 1)
      {shard.strategy = #quarters} : (!image, !wide) -> !image
  return
}

!mask = tensor<8x8xi1>
!column = tensor<8x1xf32>

func.func @without_distributed_form(%x: !m, %mask: !mask, %row: tensor<1x8xi1>, %column: !column,
                                    %small: tensor<4x6xf32>) {
  %0 = ms.MaskedFillScalar(%x, %row, 0.0) : (!m, tensor<1x8xi1>) -> !m
  // expected-error @+1 {{leaves input 1 whole}}
  %1 = ms.MaskedFillScalar(%x, %mask, 0.0) : (!m, !mask) -> !m
  %2 = ms.BroadcastToView(%column, [-1, 8]) : (!column) -> !m
  // expected-error @+1 {{but not the size that its argument gives that dimension}}
  %3 = ms.BroadcastToView(%column, [8, 8]) : (!column) -> !m
  // expected-error @+1 {{takes that for dimension 0 of the result, which it is not}}
  %4 = ms.TransposeView(%x, [1, 0]) : (!m) -> !m
  // expected-error @+1 {{though the op needs all of it}}
  %5 = ms.Roll(%x, [1], [0]) : (!m) -> !m
  // expected-warning @+1 {{whether the result is then right is not checked}}
  %6 = ms.Repeat(%x, [2, 1]) : (!m) -> tensor<16x8xf32>
  %7 = ms.TransposeView(%small, [1, 0]) : (tensor<4x6xf32>) -> tensor<6x4xf32>
  // expected-error @+1 {{is a view or works in place}}
  %8 = ms.TransposeView(%small, [1, 0]) {ms.after_effect} : (tensor<4x6xf32>) -> tensor<6x4xf32>
  return
}

#summed = #shard.matrix_strategy<<a = 2, b = 2, c = 2>, [a, b], [b, c]>

func.func @result_layouts(%x: !m) {
  %0 = ms.MatMul(%x, %x) {shard.strategy = #summed,
      shard.out_strategy = #shard.matrix_strategy<<a = 2, b = 2, c = 2>, [a, c]>} : (!m, !m) -> !m
  %1 = ms.MatMul(%x, %x) {shard.strategy = #summed,
      shard.out_strategy = #shard.matrix_strategy<<a = 2, b = 2, c = 2>, [(a, b), c]>} : (!m, !m) -> !m
  // expected-error @+1 {{which does not follow from its in_strategy}}
  %2 = ms.MatMul(%x, %x) {shard.strategy = #summed,
      shard.out_strategy = #shard.matrix_strategy<<a = 2, b = 2, c = 2>, [(b, a), c]>} : (!m, !m) -> !m
  // expected-error @+1 {{has a Layout for its result, which MindSpore does not take}}
  %3 = ms.ReLU(%x) {shard.strategy = #shard.matrix_strategy<<a = 8>, [a, _]>,
      shard.out_strategy = #shard.matrix_strategy<<a = 8>, [a, _]>} : (!m) -> !m
  return
}

func.func @others(%x: !m, %ids: tensor<8xi64>, %keep: tensor<8x1xi1>) {
  // expected-error @+1 {{only for int32 indices}}
  %0 = ms.Gather(%x, %ids, 0, 0) {shard.strategy = #shard.strategy<(8, 1), (1)>}
      : (!m, tensor<8xi64>) -> !m
  // expected-error @+1 {{only for int32 indices}}
  %1 = ms.Embedding(%ids, %x) : (tensor<8xi64>, !m) -> !m
  %2 = ms.Select(%keep, %x, %x) : (tensor<8x1xi1>, !m, !m) -> !m
  // expected-error @+1 {{needs one tuple for all three}}
  %3 = ms.Select(%keep, %x, %x) {shard.strategy = #shard.strategy<(2, 1), (2, 4), (2, 4)>}
      : (tensor<8x1xi1>, !m, !m) -> !m
  // expected-error @+1 {{allows only the collectives that it inserts itself}}
  %4 = ms.AllReduce(%x) : (!m) -> !m
  return
}

// Eight query heads share four key heads.
func.func @attention(%q: !heads, %kv: tensor<8x16x32xf16>) {
  %0 = ms.FlashAttentionScore(%q, %kv, %kv)
      {head_num = 8, input_layout = "BSH", shard.strategy = #shard.strategy<(1, 2, 4), (1, 1, 4), (1, 1, 4)>}
      : (!heads, tensor<8x16x32xf16>, tensor<8x16x32xf16>) -> !heads
  // expected-error @+1 {{4 is not divisible by 8}}
  %1 = ms.FlashAttentionScore(%q, %kv, %kv)
      {head_num = 8, input_layout = "BSH", shard.strategy = #shard.strategy<(1, 1, 8), (1, 1, 8), (1, 1, 8)>}
      : (!heads, tensor<8x16x32xf16>, tensor<8x16x32xf16>) -> !heads
  return
}

// An op that does not fit its primitive is unknown, like one that has no rule.
func.func @unknown(%x: !m) {
  // expected-warning @+1 {{Transpose has no sharding rule}}
  %0 = ms.Transpose(%x, [0, 5]) : (!m) -> !m
  // expected-warning @+1 {{MyKernel has no sharding rule}}
  %1 = ms.MyKernel(%x) : (!m) -> !m
  return
}
