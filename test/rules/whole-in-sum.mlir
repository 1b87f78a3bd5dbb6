// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>

func.func @main(%x: tensor<2x2xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>},
                %w: tensor<2x3xf32> {shard.layout = #shard.layout<@mesh, [tp, _]>},
                %bias: tensor<2x3xf32>) -> tensor<2x3xf32> attributes {shard.per_device} {
  %y = linalg.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x3xf32>)
      outs(%bias : tensor<2x3xf32>) -> tensor<2x3xf32>
  %sum = shard.all_reduce<sum> %y over(#shard.axes<@mesh, [tp]>) : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}

// CHECK: error: linalg.matmul puts a value that is the same on every device into a sum that is still pending over tp, so it counts 2 times [whole-in-sum]
// CHECK: note: linalg.matmul reduces dimension 1, which tp splits, so each device has only its share of the sum
// CHECK: fix: add it after the all-reduce, or on one device along tp only, or divide it by 2
