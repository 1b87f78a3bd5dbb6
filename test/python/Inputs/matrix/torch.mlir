shard.mesh @mesh <dp = 2>
func.func @main(%x: tensor<4x8xf32> {shard.name = "x", shard.layout = #shard.layout<@mesh, [dp, _]>})
    -> tensor<4x8xf32> {
  %sums = arith.constant dense<0.0> : tensor<4x8xf32>
  %last = arith.constant dense<0.0> : tensor<4xf32>
  %y:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : tensor<4x8xf32>)
      outs(%sums, %last : tensor<4x8xf32>, tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    tm_tensor.yield %sum : f32
  } -> tensor<4x8xf32>, tensor<4xf32>
  return %y#0 : tensor<4x8xf32>
}
