shard.mesh @mesh <dp = 2, tp = 2>
func.func @main(%x: tensor<8x16xf32> {shard.name = "x", shard.layout = #shard.layout<@mesh, [dp, _]>},
                %w: tensor<16x16xf32> {shard.name = "fc.weight", shard.layout = #shard.layout<@mesh, [tp, _]>})
    -> tensor<8x16xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x16xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x16xf32>, tensor<16x16xf32>)
      outs(%zero : tensor<8x16xf32>) -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}
