// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {shard.per_device} {
  %sum = shard.all_reduce<sum> %x over(#shard.axes<@mesh, [tp]>) : tensor<4xf32>
  return %sum : tensor<4xf32>
}

// CHECK: error: all_reduce over tp takes a value that is already the same on each of those devices, so it counts 2 times [collective-state]
// CHECK: fix: remove it, or split the work over tp, which all 2 devices now repeat
