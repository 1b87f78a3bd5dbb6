// RUN: shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>
#split = #shard.layout<@mesh, [_, tp]>

func.func @main(%x: tensor<6x4xf32> {shard.layout = #split})
    -> (tensor<6x4xf32> {shard.layout = #split}) attributes {shard.per_device} {
  %out = tensor.empty() : tensor<6x4xf32>
  %p = linalg.softmax dimension(1) ins(%x : tensor<6x4xf32>) outs(%out : tensor<6x4xf32>) -> tensor<6x4xf32>
  return %p : tensor<6x4xf32>
}

// CHECK: warning: linalg.softmax works along a dimension of which it sees only this device's part: its operand is split over tp on dimension 1 [local-statistic]
// CHECK: fix: all-gather the operand over tp first
