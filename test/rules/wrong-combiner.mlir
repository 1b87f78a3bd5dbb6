// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>

func.func @main(%y: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [_], partial = max(tp)>})
    -> tensor<4xf32> attributes {shard.per_device} {
  %top = shard.all_reduce<sum> %y over(#shard.axes<@mesh, [tp]>) : tensor<4xf32>
  return %top : tensor<4xf32>
}

// CHECK: error: all_reduce over tp takes the sum of a value that is pending a max [wrong-combiner]
// CHECK: fix: reduce it with max
