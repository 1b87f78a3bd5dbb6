// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <tp = 2>

func.func @main(%y: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [_], partial = sum(tp)>})
    -> tensor<4xf32> attributes {shard.per_device} {
  %active = math.tanh %y : tensor<4xf32>
  %sum = shard.all_reduce<sum> %active over(#shard.axes<@mesh, [tp]>) : tensor<4xf32>
  return %sum : tensor<4xf32>
}

// CHECK: error: math.tanh is applied to each device's share of a sum that is still pending over tp, which does not give its result for the total [nonlinear-pending]
// CHECK: fix: all-reduce it over tp first
