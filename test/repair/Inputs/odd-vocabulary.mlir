shard.mesh @mesh <tp = 4>
func.func @main(%logits: tensor<2x11xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>})
    -> tensor<2xf32> {
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %e = math.exp %logits : tensor<2x11xf32>
  %sum = linalg.reduce { arith.addf } ins(%e : tensor<2x11xf32>) outs(%zero : tensor<2xf32>)
      dimensions = [1]
  return %sum : tensor<2xf32>
}
