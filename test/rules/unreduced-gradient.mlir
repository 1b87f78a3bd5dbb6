// RUN: not shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 4>

func.func @main(%weight: tensor<8xf32> {shard.parameter},
                %gradients: tensor<2x8xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>})
    -> tensor<8xf32> attributes {shard.per_device} {
  %zero = arith.constant dense<0.0> : tensor<8xf32>
  %step = linalg.reduce {arith.addf} ins(%gradients : tensor<2x8xf32>)
      outs(%zero : tensor<8xf32>) dimensions = [0]
  %updated = arith.subf %weight, %step : tensor<8xf32>
  return %updated : tensor<8xf32>
}

// CHECK: error: a weight that is replicated over dp is updated from a gradient that is not reduced over dp, so its 4 copies drift apart [unreduced-gradient]
// CHECK: fix: all-reduce the gradient over dp before the update
