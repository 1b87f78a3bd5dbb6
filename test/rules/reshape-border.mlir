// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <pp = 2>

func.func @main(%x: tensor<32xf32>) -> tensor<4x8xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 1>} {
  %a = math.exp %x {shard.stage = 0} : tensor<32xf32>
  %view = tensor.expand_shape %a [[0, 1]] output_shape [4, 8] {shard.stage = 0}
      : tensor<32xf32> into tensor<4x8xf32>
  %b = math.tanh %view {shard.stage = 1} : tensor<4x8xf32>
  return %b : tensor<4x8xf32>
}

// CHECK: error: tensor.expand_shape is the last op of stage 0, but a reshape has no buffer of its own to send to stage 1 [reshape-border]
// CHECK: note: stage 1 uses it here, in math.tanh
// CHECK: note: fix: --fix-borders inserts a shard.copy after it; or move the reshape into the next stage
